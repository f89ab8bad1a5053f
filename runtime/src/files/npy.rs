//! NumPy's `.npy` format, versions 1 to 3: a magic string, a header and the raw elements.

use super::Stored;
use super::npy_header::{self, Header};
use crate::View;
use crate::tensor::Layout;
use tilex_abi::DType;

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy pads the header so that the data starts at a multiple of this.
const DATA_ALIGN: usize = 64;

/// The most bytes that come before the elements: the magic string, the version, and the header with
/// its length.
pub const LONGEST_OPENING: usize = MAGIC.len() + 6 + npy_header::LIMIT;

/// What `numpy.dtype` takes for each dtype on a 64-bit system, after any byte-order mark. NumPy
/// itself writes the first, and other writers use the rest.
const SPELLINGS: [(DType, &[&str]); 12] = [
    (DType::Bool, &["b1", "?", "bool", "bool_"]),
    (DType::U8, &["u1", "B", "uint8", "ubyte"]),
    (DType::U16, &["u2", "H", "uint16", "ushort"]),
    (DType::U32, &["u4", "I", "uint32", "uintc"]),
    (DType::U64, &["u8", "L", "Q", "N", "P", "uint64", "uint", "uintp", "ulong", "ulonglong"]),
    (DType::I8, &["i1", "b", "int8", "byte"]),
    (DType::I16, &["i2", "h", "int16", "short"]),
    (DType::I32, &["i4", "i", "int32", "intc"]),
    (DType::I64, &["i8", "l", "q", "n", "p", "int64", "int", "int_", "intp", "long", "longlong"]),
    (DType::F16, &["f2", "e", "float16", "half"]),
    (DType::F32, &["f4", "f", "float32", "single"]),
    (DType::F64, &["f8", "d", "float64", "float", "double"]),
];

pub fn locate(file: &[u8]) -> Result<Stored, String> {
    let truncated = || "the file is truncated: it ends inside its header".to_owned();
    let (header_len, rest) = match file[MAGIC.len()..] {
        [1, _, a, b, ref rest @ ..] => (u16::from_le_bytes([a, b]).into(), rest),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
        [major @ (0 | 4..), minor, ..] => {
            return Err(format!("this is .npy version {major}.{minor}; only 1 to 3 are known"));
        }
        _ => return Err(truncated()),
    };
    let (header, data) = rest.split_at_checked(header_len as usize).ok_or_else(truncated)?;
    let Header { descr, fortran_order, shape } = Header::parse(header)?;

    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    let &(dtype, _) =
        SPELLINGS.iter().find(|known| known.1.contains(&code)).ok_or_else(|| unsupported(code))?;
    let layout = if fortran_order { Layout::fortran } else { Layout::dense };
    let layout = layout(dtype, &shape).map_err(|error| error.to_string())?;
    if data.len() < layout.bytes() {
        return Err(format!(
            "the file is truncated: {dtype}{shape:?} takes {} bytes, but only {} follow the header",
            layout.bytes(),
            data.len()
        ));
    }
    Ok(Stored { start: file.len() - data.len(), layout, big_endian: descr.starts_with('>') })
}

fn unsupported(code: &str) -> String {
    let convert = |to: &str| format!("convert it with `.astype(\"{to}\")` and save it again");
    let (what, remedy) = match code.as_bytes() {
        [b'O', ..] | b"object" => ("pickled Python objects", convert("float32")),
        [b'c', _, ..] | b"F" | b"D" | b"G" => {
            ("complex numbers", "save `.real` and `.imag` apart".into())
        }
        b"V1" | b"f1" => ("raw bytes", "if they are 8-bit floats, save them as safetensors".into()),
        [b'f', ..] | b"g" | b"longdouble" => ("floats of an unusual width", convert("float64")),
        b"bfloat16" => ("bf16, which NumPy cannot read", "save it as safetensors".into()),
        b"V2" => ("raw pairs of bytes", "if they are bf16, save them as safetensors".into()),
        _ => ("something other than numbers", "save an array of floats, integers or bools".into()),
    };
    format!("the array holds {what} (dtype `{}`); {remedy}", code.escape_debug())
}

/// All that comes before the elements of `view` in row-major order.
pub fn header(view: &View) -> Result<Vec<u8>, String> {
    let dtype = view.dtype();
    let Some((_, [code, ..])) = SPELLINGS.iter().find(|known| known.0 == dtype) else {
        return Err(format!("{dtype} has no .npy type; use a .safetensors file"));
    };
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let sizes: Vec<String> = view.shape().iter().map(usize::to_string).collect();
    let shape = sizes.join(", ") + if sizes.len() == 1 { "," } else { "" };
    let text =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");

    let preamble = MAGIC.len() + 4;
    let len = (preamble + text.len() + 1).next_multiple_of(DATA_ALIGN) - preamble;
    let text = format!("{text:width$}\n", width = len - 1);
    Ok([MAGIC, &[1, 0], &(len as u16).to_le_bytes(), text.as_bytes()].concat())
}
