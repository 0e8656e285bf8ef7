//! NVIDIA's CUDA driver: how it numbers the cards, which NVML cannot say, and its calls that take a
//! process off its GPUs. The types are those of `cuda.h` in CUDA 13.0.

#![expect(unsafe_code, reason = "NVIDIA's driver is a C library that only some machines have")]

use libloading::Library;
use std::ffi::{c_int, c_uint, c_void};
use std::time::Duration;

pub type Uuid = [u8; 16];

/// The driver starts threads, so it stays loaded.
pub struct Cuda(&'static Library);

/// Each checkpoint call takes 64 bytes, of which all that it does not name must be zero.
type Reserved = [u64; 8];

#[repr(C)]
struct LockArguments {
    milliseconds: c_uint,
    reserved: c_uint,
    more_reserved: [u64; 7],
}

#[repr(C)]
struct RestoreArguments {
    pairs: *const [Uuid; 2],
    count: c_uint,
    reserved: [u8; 52],
}

/// Calls the function of this name with these arguments, each with its C type.
macro_rules! call {
    ($cuda:expr, $name:literal $(, $argument:expr => $type:ty)*) => {
        // SAFETY: the types are those of `cuda.h`, and each pointer is to a value that outlives the call.
        match unsafe { $cuda.0.get::<unsafe extern "C" fn($($type),*) -> c_int>($name.as_bytes()).map(|it| it($($argument),*)) } {
            Ok(0) => Ok(()),
            Ok(code) => Err(format!("{} failed with CUDA's error {code}", $name)),
            Err(_) => Err(format!("NVIDIA's driver is too old to have {}", $name)),
        }
    };
}

impl Cuda {
    /// Loads the driver. That opens no context on any card.
    pub fn load() -> Result<Self, String> {
        // SAFETY: loading the driver runs nothing that has conditions.
        let library =
            unsafe { Library::new("libcuda.so.1") }.map_err(|_| "it has no CUDA driver")?;
        let cuda = Self(Box::leak(Box::new(library)));
        call!(cuda, "cuInit", 0 => c_uint).map(|()| cuda)
    }

    /// The cards that CUDA shows this process, in its order.
    pub fn cards(&self) -> Vec<Uuid> {
        let uuid = |at| {
            let (mut card, mut bytes) = (0, [0; 16]);
            call!(self, "cuDeviceGet", &mut card => *mut c_int, at => c_int).ok()?;
            call!(self, "cuDeviceGetUuid", &mut bytes => *mut Uuid, card => c_int)
                .ok()
                .map(|()| bytes)
        };
        (0..).map_while(uuid).collect()
    }

    /// A fork has its parent's driver mapped, and no thread of the driver's.
    pub fn is_used_by(&self, pid: i32) -> bool {
        call!(self, "cuCheckpointProcessGetRestoreThreadId", pid => c_int, &mut 0 => *mut c_int)
            .is_ok()
    }

    pub fn lock(&self, pid: i32, patience: Duration) -> Result<(), String> {
        let mut arguments = LockArguments {
            milliseconds: patience.as_millis() as c_uint,
            reserved: 0,
            more_reserved: [0; 7],
        };
        call!(self, "cuCheckpointProcessLock", pid => c_int, &mut arguments => *mut LockArguments)
    }

    pub fn checkpoint(&self, pid: i32) -> Result<(), String> {
        call!(self, "cuCheckpointProcessCheckpoint", pid => c_int, &mut [0; 8] => *mut Reserved)
    }

    pub fn restore(&self, pid: i32, pairs: &[[Uuid; 2]]) -> Result<(), String> {
        let first = pairs.first().map_or(std::ptr::null(), |_| pairs.as_ptr());
        let mut arguments =
            RestoreArguments { pairs: first, count: pairs.len() as c_uint, reserved: [0; 52] };
        call!(self, "cuCheckpointProcessRestore", pid => c_int, &mut arguments => *mut RestoreArguments)
    }

    pub fn unlock(&self, pid: i32) -> Result<(), String> {
        call!(self, "cuCheckpointProcessUnlock", pid => c_int, &mut [0; 8] => *mut Reserved)
    }

    /// Puts a number into the first card's memory, and returns its address there.
    pub fn store(&self, number: u64) -> Result<u64, String> {
        let (mut card, mut context, mut address) = (0, std::ptr::null_mut(), 0);
        call!(self, "cuDeviceGet", &mut card => *mut c_int, 0 => c_int)?;
        call!(self, "cuDevicePrimaryCtxRetain", &mut context => *mut *mut c_void, card => c_int)?;
        call!(self, "cuCtxSetCurrent", context => *mut c_void)?;
        call!(self, "cuMemAlloc_v2", &mut address => *mut u64, 8 => usize)?;
        call!(self, "cuMemcpyHtoD_v2", address => u64, &number => *const u64, 8 => usize)
            .map(|()| address)
    }

    pub fn fetch(&self, address: u64) -> Result<u64, String> {
        let mut number = 0;
        call!(self, "cuMemcpyDtoH_v2", &mut number => *mut u64, address => u64, 8 => usize)
            .map(|()| number)
    }
}

/// The UUIDs of the cards that CUDA shows this process, in its order and as NVML spells them.
pub fn uuids() -> Option<Vec<String>> {
    Some(Cuda::load().ok()?.cards().into_iter().map(spelt).collect())
}

fn spelt(bytes: Uuid) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}
