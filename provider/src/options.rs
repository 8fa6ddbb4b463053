//! The options of a session's provider.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::null;
use std::sync::{Mutex, PoisonError};

use st_zrt_sys::{KeyValuePairsHandle, SessionOptionsHandle};

use crate::irpass::{self, Module, Pipeline, Rules};
use crate::ort::{api, get, slice};
use crate::status::{Error, Result, text};

/// ONNX Runtime keeps a provider's options among the session's, under its name in lower case.
const PREFIX: &str = "ep.irpassexecutionprovider.";

#[derive(Default)]
pub struct Options {
    pub threads: usize,
    rules: Option<Rules>,
    pipeline: Option<Pipeline>,
}

impl Options {
    pub unsafe fn read(session: *const SessionOptionsHandle) -> Result<Self> {
        let mut entries = entries(session)?;
        // The others may name what the plugin registers.
        entries.sort_by_key(|(name, _)| name != "plugin");
        let mut options = Self::default();
        for (name, value) in entries {
            let named = |error: Error| Error { message: format!("the option `{name}`: {}", error.message), ..error };
            options.set(&name, &value).map_err(named)?;
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: &CStr) -> Result<()> {
        match name {
            "threads" | "plugin" | "rules" | "pipeline" if value.is_empty() => {}
            "threads" => {
                let value = value.to_string_lossy();
                self.threads =
                    value.parse().map_err(|_| Error::argument(format!("`{value}` is no number of threads")))?;
            }
            "plugin" => load_once(value)?,
            "rules" => self.rules = Some(Rules::load(value)?),
            "pipeline" => self.pipeline = Some(Pipeline::parse(value)?),
            _ => return Err(Error::argument("there are only `threads`, `plugin`, `rules` and `pipeline`")),
        }
        Ok(())
    }

    pub fn transform(&self, module: Module) -> Result<Module> {
        let module = self.rules.iter().try_fold(module, |module, rules| rules.apply(module))?;
        self.pipeline.iter().try_fold(module, |module, pipeline| pipeline.apply(module))
    }
}

unsafe fn entries(session: *const SessionOptionsHandle) -> Result<Vec<(String, CString)>> {
    let pairs = get!(get_session_options_config_entries(session) -> *mut KeyValuePairsHandle)?;
    let (mut keys, mut values, mut count) = (null::<*const c_char>(), null(), 0);
    api().get_key_value_pairs()(pairs, &raw mut keys, &raw mut values, &mut count);
    let own =
        |(&key, &value)| Some((text(key).to_str().ok()?.strip_prefix(PREFIX)?.to_owned(), text(value).to_owned()));
    let entries = slice(keys, count).iter().zip(slice(values, count)).filter_map(own).collect();
    api().release_key_value_pairs()(pairs);
    Ok(entries)
}

/// What a plugin registers lasts as long as the process, so a second session must not register it again.
fn load_once(path: &CStr) -> Result<()> {
    static LOADED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    let file = Path::new(OsStr::from_bytes(path.to_bytes())).canonicalize().ok();
    if !file.as_ref().is_some_and(|file| loaded.contains(file)) {
        irpass::load_plugin(path)?;
        loaded.extend(file);
    }
    Ok(())
}
