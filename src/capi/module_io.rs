//! Reading and writing modules

use std::borrow::Cow;
use std::ffi::c_void;
use std::io::{self, Write};
use std::path::Path;

use super::boundary::{Array, Bytes, Options, Out, Owned, Status, Text, as_host, guard, outcome, required};
use super::cancel::irpass_cancel;
use super::error::OwnedText;
use super::module::{irpass_module, irpass_param_shape};
use super::tensor::as_constants;
use super::tensor_map::irpass_tensor_map;
use crate::ir::{Dims, Module};
use crate::onnx::{self, ImportOptions};
use crate::support::{Drafts, Result, bail, ending, ensure, read_file, watching};
use crate::tensor::Tensor;
use crate::tensor::files::has_tensor_ending;
use crate::text::{self, Form};
use crate::transform;

/// How a module is written down.
pub type irpass_format = u32;
/// By the ending of the path, in any case: `.onnx`, `.dot`, and otherwise Relay text. In reading, an ONNX model is also
/// known by its content.
pub const IRPASS_FORMAT_AUTO: irpass_format = 0;
/// Relay text, written with graph bindings: `%0 = e;`.
pub const IRPASS_FORMAT_RELAY: irpass_format = 1;
/// Relay text, written with `let`.
pub const IRPASS_FORMAT_RELAY_LET: irpass_format = 2;
/// An ONNX model.
pub const IRPASS_FORMAT_ONNX: irpass_format = 3;
/// A picture for Graphviz, which cannot be read again.
pub const IRPASS_FORMAT_DOT: irpass_format = 4;
/// As `IRPASS_FORMAT_RELAY`, with a comment that gives the places that each expression came from.
pub const IRPASS_FORMAT_RELAY_PLACES: irpass_format = 5;
/// As `IRPASS_FORMAT_RELAY_LET`, with those comments.
pub const IRPASS_FORMAT_RELAY_LET_PLACES: irpass_format = 6;

/// Begins every ONNX model, and no text.
const IR_VERSION_TAG: u8 = 0x08;

enum Format {
    Relay(Form),
    RelayWithPlaces(Form),
    Onnx,
    Dot,
}

impl Format {
    fn read(format: irpass_format, path: Option<&Path>) -> Result<Self> {
        Ok(match (format, path.map(ending).as_deref()) {
            (IRPASS_FORMAT_ONNX, _) | (IRPASS_FORMAT_AUTO, Some("onnx")) => Self::Onnx,
            (IRPASS_FORMAT_DOT, _) | (IRPASS_FORMAT_AUTO, Some("dot")) => Self::Dot,
            (IRPASS_FORMAT_AUTO | IRPASS_FORMAT_RELAY, _) => Self::Relay(Form::Graph),
            (IRPASS_FORMAT_RELAY_LET, _) => Self::Relay(Form::Let),
            (IRPASS_FORMAT_RELAY_PLACES, _) => Self::RelayWithPlaces(Form::Graph),
            (IRPASS_FORMAT_RELAY_LET_PLACES, _) => Self::RelayWithPlaces(Form::Let),
            _ => bail!(Argument, "{format} is not an irpass_format"),
        })
    }

    fn write(&self, module: &Module, out: &mut dyn Write) -> Result<()> {
        match self {
            Self::Relay(form) => text::print(module, *form, out),
            Self::RelayWithPlaces(form) => text::print_with_places(module, *form, out),
            Self::Onnx => onnx::write(module, onnx::MAX_FILE_SIZE, out),
            Self::Dot => text::write_dot(module, &[], out),
        }
    }
}

/// Options for reading a module.
#[repr(C)]
#[derive(Default)]
pub struct irpass_load_options<'a> {
    pub size: usize,
    pub format: irpass_format,
    /// What errors call a text that is read from memory.
    pub name: Text<'a>,
    /// As for `irpass_module_bind_params` on `@main`. An ONNX model whose ranks or axes depend on an input needs it here.
    pub params: Option<&'a irpass_tensor_map>,
    /// As for `irpass_module_fix_shapes` on `@main`.
    pub shapes: Array<'a, irpass_param_shape<'a>>,
    pub shape_count: usize,
    /// Unless NULL, an ONNX model's float weights become parameters after its inputs, so that they can be trained,
    /// and this gets their values. The caller owns the map, which is empty for Relay text.
    pub weights: Out<'a, Owned<irpass_tensor_map>>,
    /// Tensors such as the module will be run on. An ONNX input that has an initialiser is a constant, unless this or
    /// `shapes` names it. An input with no stated rank takes the rank of its tensor. No elements are read.
    pub inputs: Option<&'a irpass_tensor_map>,
    pub cancel: Option<&'a irpass_cancel>,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    File(&'a Path),
    Memory(&'a [u8]),
}

impl irpass_load_options<'_> {
    unsafe fn read(options: Options<Self>) -> Result<Self> {
        options.read().inspect(|options| options.weights.set(None))
    }

    unsafe fn read_module(&self, source: Source) -> Result<Owned<irpass_module>> {
        let (module, weights) = watching(irpass_cancel::or_never(self.cancel), || self.module_and_weights(source))?;
        self.weights.set(Some(Box::new(weights)));
        Ok(irpass_module::owned(module))
    }

    unsafe fn module_and_weights(&self, source: Source) -> Result<(Module, irpass_tensor_map)> {
        let path = if let Source::File(path) = source { Some(path) } else { None };
        let name = self.name.optional("name")?.unwrap_or("<text>");
        let name = path.map_or(name.into(), Path::to_string_lossy);
        let shapes = irpass_param_shape::read_all(self.shapes, self.shape_count)?;
        let params = self.params.map(|params| as_constants(&params.tensors)).transpose()?;
        let mut weights = irpass_tensor_map::default();
        let mut format = Format::read(self.format, path)?;
        let bytes: Cow<[u8]> = match source {
            Source::File(path) if matches!(format, Format::Relay(_) | Format::RelayWithPlaces(_)) => {
                read_file(path)?.into()
            }
            Source::File(_) => Cow::default(),
            Source::Memory(bytes) => bytes.into(),
        };
        if self.format == IRPASS_FORMAT_AUTO && bytes.starts_with(&[IR_VERSION_TAG]) {
            format = Format::Onnx;
        }
        let module = match format {
            Format::Relay(_) | Format::RelayWithPlaces(_) => {
                narrowed(text::parse(&text::decode(&bytes, &name)?, &name)?, &shapes, params.as_deref())?
            }
            Format::Onnx => {
                let options = ImportOptions {
                    params: params.as_deref().unwrap_or_default(),
                    shapes: &shapes,
                    inputs: self.inputs.map_or(&[], |inputs| &inputs.tensors),
                    weights_as_params: !self.weights.is_null(),
                    is_strict: false,
                };
                let imported = match source {
                    // A pipe cannot be read twice.
                    Source::File(path) if bytes.is_empty() || path.is_file() => {
                        drop(bytes);
                        onnx::load(path, &options)?
                    }
                    _ => onnx::import(&bytes, &options)?,
                };
                // The caller will write them, and one may be a constant of the module too.
                let own = imported.weights.into_iter().map(|(name, weight)| Ok((name, weight.unclaimed()?)));
                weights.extend(own.collect::<Result<_>>()?);
                imported.module
            }
            Format::Dot => bail!(Unsupported, "{name}: a picture cannot be read as a module"),
        };
        Ok((module, weights))
    }
}

fn narrowed(mut module: Module, shapes: &[(String, Dims)], params: Option<&[(String, Tensor)]>) -> Result<Module> {
    if !shapes.is_empty() {
        module = transform::fix_shapes(&module, "main", shapes)?;
    }
    match params {
        Some(params) => transform::bind_params(&module, "main", params),
        None => Ok(module),
    }
}

/// Takes the next piece of what is being written. An error ends the writing.
pub type irpass_writer = Option<extern "C" fn(user: *mut c_void, data: Bytes, size: usize) -> Status>;

/// Keeps the writer's own error, and does not call it again after one.
struct Sink<F> {
    write: F,
    outcome: Result<()>,
}

impl<F: FnMut(&[u8]) -> Status> Write for Sink<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.outcome.is_ok() {
            self.outcome = outcome(as_host(|| (self.write)(bytes)));
        }
        if self.outcome.is_ok() { Ok(bytes.len()) } else { Err(io::ErrorKind::Other.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads Relay text and infers its types. The caller owns the module.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irpass_module_parse(text: Text, out: Out<Owned<irpass_module>>) -> Status {
    out.fill(|| irpass_load_options::default().read_module(Source::Memory(required(text.c_str(), "text")?.to_bytes())))
}

/// Reads a file of Relay text or an ONNX model. The caller owns the module.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irpass_module_load(
    path: Text,
    options: Options<irpass_load_options>,
    out: Out<Owned<irpass_module>>,
) -> Status {
    out.fill(|| {
        let (options, path) = (irpass_load_options::read(options)?, path.path("path")?);
        options.read_module(Source::File(path))
    })
}

/// As `irpass_module_load`, from a file's content in memory, which is not needed after the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn irpass_module_read(
    data: Bytes,
    size: usize,
    options: Options<irpass_load_options>,
    out: Out<Owned<irpass_module>>,
) -> Status {
    out.fill(|| irpass_load_options::read(options)?.read_module(Source::Memory(data.get(size, "data")?)))
}

/// The module in one of the formats that are text. The caller owns the string.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_module_print(
    module: Option<&irpass_module>,
    format: irpass_format,
    out: Out<OwnedText>,
) -> Status {
    out.fill(|| {
        let mut text = Vec::new();
        match Format::read(format, None)? {
            Format::Onnx => bail!(Argument, "ONNX is not text; use irpass_module_write or irpass_module_save"),
            format => format.write(&required(module, "module")?.module, &mut text)?,
        }
        Ok(OwnedText::new(text))
    })
}

/// Gives the module to `write` piece by piece, so that a large one is never in memory twice.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_module_write(
    module: Option<&irpass_module>,
    format: irpass_format,
    write: irpass_writer,
    user: *mut c_void,
) -> Status {
    guard(|| {
        let (module, write) = (required(module, "module")?, required(write, "write")?);
        let mut sink = Sink { write: |bytes: &[u8]| write(user, bytes.into(), bytes.len()), outcome: Ok(()) };
        let written = Format::read(format, None)?.write(&module.module, &mut sink);
        sink.outcome.and(written)
    })
}

/// Writes the module to a file. A failure leaves an old file whole. The ending may not be a tensor file's.
#[unsafe(no_mangle)]
pub extern "C" fn irpass_module_save(module: Option<&irpass_module>, path: Text, format: irpass_format) -> Status {
    guard(|| {
        let mut drafts = Drafts::default();
        save_module(&required(module, "module")?.module, path.path("path")?, format, &mut drafts)?;
        drafts.commit()
    })
}

pub(super) fn save_module(module: &Module, path: &Path, format: irpass_format, drafts: &mut Drafts) -> Result<()> {
    let format = Format::read(format, Some(path))?;
    let (ending, is_text) = (ending(path), !matches!(format, Format::Onnx));
    ensure!(ending != "rules", Argument, "cannot write a module to {}, which is named as rules", path.display());
    let is_binary = matches!(&*ending, "pb" | "pt" | "pth" | "ckpt" | "gguf" | "h5" | "bin" | "data");
    let is_for_tensors = has_tensor_ending(path) || (is_binary && is_text);
    ensure!(!is_for_tensors, Argument, "cannot write a module to {}, which is named as a tensor file", path.display());
    match format {
        Format::Onnx => onnx::save(module, onnx::MAX_FILE_SIZE, path, drafts),
        text => drafts.write(path, |out| text.write(module, out).map_err(|error| io::Error::other(error.message()))),
    }
}
