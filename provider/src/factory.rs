//! The library's two exports, and the factory that offers the provider for the CPU.

use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};

use st_zrt_sys::ep_vtables::{DataTransferImplHandle, EpFactoryVTable, EpVTable};
use st_zrt_sys::{ApiBase, EpDeviceHandle, EpFactoryHandle, EpHandle, HardwareDeviceHandle};
use st_zrt_sys::{KeyValuePairsHandle, LoggerHandle, SessionOptionsHandle, StatusPtr};

use crate::irpass::{irpass_version, logging};
use crate::options::Options;
use crate::ort::{API_VERSION, Logger, api, slice, use_api};
use crate::provider::Provider;
use crate::status::{Error, check, guard, text};

pub const NAME: &CStr = c"IrpassExecutionProvider";

/// Of `OrtHardwareDeviceType`.
const CPU: i32 = 0;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn CreateEpFactories(
    _registered_as: *const c_char,
    base: &ApiBase,
    _logger: *const LoggerHandle,
    factories: *mut *mut EpFactoryVTable,
    room: usize,
    count: *mut usize,
) -> StatusPtr {
    let table = |version| base.get_api.map_or(null(), |get| get(version));
    let wanted = table(API_VERSION);
    // The first version has all that a status needs.
    use_api(if wanted.is_null() { table(1) } else { wanted });
    guard(|| {
        if wanted.is_null() {
            let version = text(base.get_version_string.map_or(null(), |get| get())).to_string_lossy();
            return Err(Error::failure(format!("it needs ONNX Runtime 1.{API_VERSION} or later, not {version}")));
        }
        if room == 0 {
            return Err(Error::argument("there is no room for a factory"));
        }
        factories.write(Box::into_raw(Box::new(EpFactoryVTable {
            ort_version_supported: API_VERSION,
            GetName: Some(name),
            GetVendor: Some(vendor),
            GetVendorId: Some(vendor_id),
            GetVersion: Some(version),
            GetSupportedDevices: Some(supported_devices),
            CreateEp: Some(create_provider),
            ReleaseEp: Some(release_provider),
            CreateDataTransfer: Some(no_data_transfer),
            IsStreamAware: Some(is_stream_aware),
            // SAFETY: the other fields are optional functions.
            ..std::mem::zeroed()
        })));
        count.write(1);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ReleaseEpFactory(_factory: Option<Box<EpFactoryVTable>>) -> StatusPtr {
    null_mut()
}

pub extern "C" fn name<T>(_: *const T) -> *const c_char {
    NAME.as_ptr()
}

extern "C" fn vendor(_: *const EpFactoryHandle) -> *const c_char {
    c"irpass".as_ptr()
}

extern "C" fn vendor_id(_: *const EpFactoryHandle) -> u32 {
    0
}

extern "C" fn version(_: *const EpFactoryHandle) -> *const c_char {
    irpass_version()
}

extern "C" fn is_stream_aware(_: *const EpFactoryHandle) -> bool {
    false
}

unsafe extern "C" fn no_data_transfer(_: *mut EpFactoryHandle, out: *mut *mut DataTransferImplHandle) -> StatusPtr {
    out.write(null_mut());
    null_mut()
}

unsafe extern "C" fn supported_devices(
    factory: *mut EpFactoryHandle,
    devices: *const *const HardwareDeviceHandle,
    device_count: usize,
    supported: *mut *mut EpDeviceHandle,
    room: usize,
    count: *mut usize,
) -> StatusPtr {
    guard(|| {
        count.write(0);
        let cpu = slice(devices, device_count).iter().find(|&&device| api().hardware_device__type()(device) == CPU);
        if let Some((&cpu, create)) = cpu.filter(|_| room > 0).zip((*api().get_ep_api()()).CreateEpDevice) {
            check(create(factory, cpu, null(), null(), supported))?;
            count.write(1);
        }
        Ok(())
    })
}

unsafe extern "C" fn create_provider(
    _: *mut EpFactoryHandle,
    _devices: *const *const HardwareDeviceHandle,
    _metadata: *const *const KeyValuePairsHandle,
    _device_count: usize,
    session: *const SessionOptionsHandle,
    logger: *const LoggerHandle,
    out: *mut *mut EpHandle,
) -> StatusPtr {
    guard(|| {
        out.write(null_mut());
        let options = logging(Logger(logger), || Options::read(session))?;
        out.write(Box::into_raw(Box::new(Provider::new(options, Logger(logger)))).cast());
        Ok(())
    })
}

unsafe extern "C" fn release_provider(_: *mut EpFactoryHandle, provider: *mut EpVTable) {
    if !provider.is_null() {
        drop(Box::from_raw(provider.cast::<Provider>()));
    }
}
