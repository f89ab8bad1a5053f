//! The safetensors format: the length of a JSON header, that header, and each tensor's bytes.

use super::{Stored, names};
use crate::View;
use crate::tensor::Layout;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use std::cmp::Reverse;
use tilex_abi::DType;

const LENGTH_BYTES: usize = 8;
/// We pad the header so that the data starts at a multiple of this.
const DATA_ALIGN: usize = 64;

/// The format has no magic number, but its header is a JSON object of less than 4 GiB.
pub fn is_likely(file: &[u8]) -> bool {
    matches!(file, [_, _, _, _, 0, 0, 0, 0, json @ ..] if json.trim_ascii_start().starts_with(b"{"))
}

/// The header's length, and what it says.
pub fn header(file: &[u8]) -> Result<(usize, Metadata), String> {
    SafeTensors::read_metadata(file).map_err(|error| match error {
        SafeTensorError::InvalidHeaderLength => {
            "the file is truncated: it ends inside its header".into()
        }
        SafeTensorError::MetadataIncompleteBuffer => {
            "the file is truncated or has bytes to spare: its size is not what its header says"
                .into()
        }
        error => format!("the safetensors header is damaged: {error}"),
    })
}

pub fn locate(file: &[u8], name: Option<&str>) -> Result<Stored, String> {
    let (header_len, metadata) = header(file)?;
    let names = metadata.offset_keys();
    let name = &names[names::pick(&names, name)?];
    let info = metadata.info(name).expect("the name is one of the header's");
    let Some(&dtype) = DType::ALL.iter().find(|&&dtype| stored_as(dtype) == info.dtype) else {
        return Err(format!(
            "`{name}` is {}, which kernels cannot take; convert it, to float32 or int64 for example",
            info.dtype
        ));
    };
    let layout = Layout::dense(dtype, &info.shape).map_err(|error| format!("`{name}`: {error}"))?;
    Ok(Stored { start: LENGTH_BYTES + header_len + info.data_offsets.0, layout, big_endian: false })
}

/// Sorts `tensors` into the order in which to write them, and returns all that comes before them.
pub fn arrange(tensors: &mut [(&str, View)]) -> Result<Vec<u8>, String> {
    // The format allows no gaps, so only this order keeps every tensor aligned.
    tensors.sort_by_key(|(_, view)| Reverse(view.dtype().size()));
    let mut infos = Vec::<(String, TensorInfo)>::new();
    let mut end = 0usize;
    for &(name, view) in &*tensors {
        if name == "__metadata__" || infos.iter().any(|(other, _)| other == name) {
            return Err(format!("the name `{name}` is already taken in this file"));
        }
        let start = end;
        end = start.saturating_add(view.layout().bytes());
        let (dtype, shape) = (stored_as(view.dtype()), view.shape().to_vec());
        infos.push((name.into(), TensorInfo { dtype, shape, data_offsets: (start, end) }));
    }
    let metadata = Metadata::new(None, infos).map_err(|error| error.to_string())?;
    let mut json = serde_json::to_vec(&metadata).map_err(|error| error.to_string())?;
    json.resize((LENGTH_BYTES + json.len()).next_multiple_of(DATA_ALIGN) - LENGTH_BYTES, b' ');
    Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
}

fn stored_as(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::U8 => Dtype::U8,
        DType::U16 => Dtype::U16,
        DType::U32 => Dtype::U32,
        DType::U64 => Dtype::U64,
        DType::F8E4M3 => Dtype::F8_E4M3,
        DType::F8E5M2 => Dtype::F8_E5M2,
        DType::I8 => Dtype::I8,
        DType::I16 => Dtype::I16,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
    }
}
