//! NumPy's `.npz` format: a zip archive of `.npy` files, stored or deflated.

use super::{Stored, names, npy};
use flate2::bufread::DeflateDecoder;
use memmap2::{Mmap, MmapMut};
use rawzip::{CompressionMethod, ZipArchive};
use std::fmt::Display;
use std::io::Read;

/// The second is how an archive with no members starts.
pub fn is_likely(file: &[u8]) -> bool {
    file.starts_with(b"PK\x03\x04") || file.starts_with(b"PK\x05\x06")
}

/// Unpacks one member into memory, and no other.
pub fn unpack(file: &[u8], name: Option<&str>) -> Result<(Mmap, Stored), String> {
    let archive = ZipArchive::from_slice(file).map_err(damaged)?;
    let members: Vec<_> = archive.entries().collect::<Result<_, _>>().map_err(damaged)?;
    let arrays = members.iter().filter_map(|member| {
        let stem = member.file_path().as_bytes().strip_suffix(b".npy")?;
        Some((member, String::from_utf8_lossy(stem).into_owned()))
    });
    let (arrays, names): (Vec<_>, Vec<_>) = arrays.unzip();
    if names.is_empty() && !members.is_empty() {
        return Err("this zip archive holds no .npy files; if it is a PyTorch checkpoint, save \
                    the tensor with `numpy.save` or as safetensors"
            .into());
    }
    // NumPy takes a member's name with or without its extension.
    let name = name.map(|name| match name.strip_suffix(".npy") {
        Some(stem) if names.iter().all(|each| each != name) => stem,
        _ => name,
    });
    let picked = names::pick(&names, name)?;
    let read = || {
        let entry = archive.get_entry(arrays[picked].wayfinder()).map_err(damaged)?;
        let contents: Box<dyn Read> = match arrays[picked].compression_method() {
            CompressionMethod::STORE => Box::new(entry.data()),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.data())),
            other => {
                return Err(format!(
                    "it is compressed with {other}; save it with `numpy.savez_compressed`"
                ));
            }
        };
        let size = arrays[picked].uncompressed_size_hint() as usize;
        read_member(size, entry.verifying_reader(contents))
    };
    read().map_err(|reason| format!("`{}`: {reason}", names[picked]))
}

/// The header is read first, so that a member is inflated no further than its array goes.
fn read_member(size: usize, mut member: impl Read) -> Result<(Mmap, Stored), String> {
    let no_memory = |cause| format!("cannot unpack its {size} bytes: {cause}");
    let mut bytes = MmapMut::map_anon(size).map_err(no_memory)?;
    let opening = size.min(npy::LONGEST_OPENING);
    member.read_exact(&mut bytes[..opening]).map_err(damaged)?;
    if !bytes.starts_with(npy::MAGIC) {
        return Err("it is not a .npy file".into());
    }
    let stored = npy::locate(&bytes)?;
    member.read_exact(&mut bytes[opening..stored.end().max(opening)]).map_err(damaged)?;
    // The checksum is compared on reaching the member's end.
    member.take(1).read_to_end(&mut Vec::new()).map_err(damaged)?;
    Ok((bytes.make_read_only().map_err(no_memory)?, stored))
}

fn damaged(cause: impl Display) -> String {
    format!("the zip archive is damaged: {cause}")
}
