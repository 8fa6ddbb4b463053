//! Named tensors and tensor files

use std::ffi::CString;

use rustc_hash::FxHashMap;

use super::boundary::{Bytes, Out, Owned, Ref, Status, Text, free, guard, or_default, required, without_nul};
use super::tensor::irpass_tensor;
use crate::tensor::Tensor;
use crate::tensor::files::{self, NamedTensors};

/// Tensors under distinct names, in the order in which they came. Threads may share it while none changes it.
#[derive(Default)]
pub struct irpass_tensor_map {
    pub(super) tensors: NamedTensors,
    c_names: Vec<CString>,
    /// By the names that C sees.
    positions: FxHashMap<String, usize>,
}

impl irpass_tensor_map {
    pub(super) fn find(&self, name: &str) -> Option<&Tensor> {
        Some(&self.tensors[*self.positions.get(&*without_nul(name))?].1)
    }

    pub(super) fn extend(&mut self, tensors: NamedTensors) {
        for (name, tensor) in tensors {
            let shown = without_nul(&name).into_owned();
            if let Some(&position) = self.positions.get(&shown) {
                self.tensors[position].1 = tensor;
                continue;
            }
            self.c_names.push(CString::new(shown.as_str()).unwrap_or_default());
            self.positions.insert(shown, self.tensors.len());
            self.tensors.push((name, tensor));
        }
    }
}

/// Makes an empty map, which the caller owns.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_map_new(out: Out<Owned<irpass_tensor_map>>) -> Status {
    out.fill(|| Ok(Some(Box::default())))
}

/// Frees a map.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_map_free(map: Owned<irpass_tensor_map>) {
    free(map);
}

/// Adds a tensor, or replaces the one of that name. The map shares its elements, and the caller keeps its handle.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_map_set(
    map: Option<&mut irpass_tensor_map>,
    name: Text,
    tensor: Ref<irpass_tensor>,
) -> Status {
    guard(|| {
        required(map, "map")?.extend(vec![(name.get("name")?.to_owned(), tensor.get("tensor")?.clone())]);
        Ok(())
    })
}

/// Adds the tensors of a `.safetensors`, `.npz` or `.params` file, replacing those of the same names. The content tells
/// the format. A failure leaves the map as it was.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_map_load(map: Option<&mut irpass_tensor_map>, path: Text) -> Status {
    guard(|| {
        required(map, "map")?.extend(files::load(path.path("path")?)?);
        Ok(())
    })
}

/// As `irpass_tensor_map_load`, from a file's content in memory, which is copied.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_map_read(map: Option<&mut irpass_tensor_map>, data: Bytes, size: usize) -> Status {
    guard(|| {
        required(map, "map")?.extend(files::parse(data.get(size, "data")?)?);
        Ok(())
    })
}

/// Writes a file in the format that its ending names. A failure leaves an old file whole.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_map_save(map: Option<&irpass_tensor_map>, path: Text) -> Status {
    guard(|| files::save(path.path("path")?, &required(map, "map")?.tensors))
}

/// The number of tensors.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_map_count(map: Option<&irpass_tensor_map>) -> usize {
    or_default(|| Some(map?.tensors.len()))
}

/// The name of a tensor, or NULL past the last. Borrowed from the map.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_map_name(map: Option<&irpass_tensor_map>, index: usize) -> Text {
    or_default(|| Some(map?.c_names.get(index)?.as_c_str().into()))
}

/// The tensor of that name, or NULL. Borrowed from the map, until it is replaced.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_tensor_map_get(map: Option<&irpass_tensor_map>, name: Text) -> Ref<irpass_tensor> {
    or_default(|| Some(Ref::of(map?.find(name.get("name").ok()?)?)))
}
