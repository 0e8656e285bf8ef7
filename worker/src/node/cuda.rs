//! Asking CUDA itself how it numbers the cards, which NVML cannot say.

#![expect(unsafe_code, reason = "NVIDIA's driver is a C library that only some machines have")]

use libloading::Library;
use std::ffi::{c_int, c_uint};

/// The UUIDs of the cards that CUDA shows this process, in its order. It opens no context on them.
pub fn uuids() -> Option<Vec<String>> {
    // SAFETY: The signatures are those of `cuda.h`, and a `CUuuid` is 16 bytes.
    unsafe {
        // The driver starts threads, so it must stay loaded.
        let driver = Box::leak(Box::new(Library::new("libcuda.so.1").ok()?));
        let start = driver.get::<unsafe extern "C" fn(c_uint) -> c_int>(b"cuInit").ok()?;
        let get =
            driver.get::<unsafe extern "C" fn(*mut c_int, c_int) -> c_int>(b"cuDeviceGet").ok()?;
        let name = driver
            .get::<unsafe extern "C" fn(*mut [u8; 16], c_int) -> c_int>(b"cuDeviceGetUuid")
            .ok()?;
        let uuid = |at| {
            let (mut card, mut bytes) = (0, [0; 16]);
            (get(&mut card, at) == 0 && name(&mut bytes, card) == 0).then(|| spelt(bytes))
        };
        (start(0) == 0).then(|| (0..).map_while(uuid).collect())
    }
}

fn spelt(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}
