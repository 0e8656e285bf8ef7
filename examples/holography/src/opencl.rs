//! The OpenCL solver. The library is loaded at run time, so this builds and starts without it.
#![allow(unsafe_code, reason = "opencl3 marks buffers and launches as unsafe")]

use crate::optics::Optics;
use crate::solver::Solver;
use anyhow::anyhow;
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;
use rustfft::num_complex::Complex32;
use std::f64::consts::TAU;

pub struct Device {
    handle: opencl3::device::Device,
    pub name: String,
    pub is_gpu: bool,
}

/// NVIDIA's OpenCL shows only the GPUs in `CUDA_VISIBLE_DEVICES`, and AMD's those in
/// `ROCR_VISIBLE_DEVICES`, so the first of theirs is the one that the task was given.
pub fn best_device() -> Option<Device> {
    const PINNED_VENDORS: [u32; 2] = [0x10de, 0x1002];
    let platforms = opencl3::platform::get_platforms().ok()?;
    let ids =
        platforms.iter().flat_map(|it| it.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default());
    let devices = ids.map(opencl3::device::Device::new).map(|handle| Device {
        name: handle.name().unwrap_or_default(),
        is_gpu: handle.dev_type().is_ok_and(|kind| kind & CL_DEVICE_TYPE_GPU != 0),
        handle,
    });
    let is_pinned =
        |it: &Device| it.handle.vendor_id().is_ok_and(|id| PINNED_VENDORS.contains(&id));
    devices.min_by_key(|device| (!device.is_gpu, !is_pinned(device)))
}

pub struct OpenCl {
    size: usize,
    /// Work items for each line of a transform.
    group: usize,
    wave: Buffer<Complex32>,
    twiddles: Buffer<Complex32>,
    propagator: Buffer<Complex32>,
    amplitude: Buffer<f32>,
    support: Buffer<u8>,
    transform: Kernel,
    propagate: Kernel,
    fit_measurement: Kernel,
    fit_object: Kernel,
    queue: CommandQueue,
}

impl OpenCl {
    pub fn new(device: &Device, optics: &Optics) -> anyhow::Result<Self> {
        let size = optics.size;
        let context = Context::from_device(&device.handle)?;
        let queue = CommandQueue::create_default(&context, 0)?;
        let options = format!("-DSIZE={size}u -DBITS={}u", size.ilog2());
        let program =
            Program::create_and_build_from_source(&context, include_str!("kernels.cl"), &options)
                .map_err(|log| anyhow!("the kernels do not build for {}: {log}", device.name))?;
        let transform = Kernel::create(&program, "transform")?;
        let twiddle = |index: usize| {
            let (sin, cos) = (-TAU * index as f64 / size as f64).sin_cos();
            Complex32::new(cos as f32, sin as f32)
        };
        Ok(Self {
            size,
            group: transform.get_work_group_size(device.handle.id())?.min(size / 2).min(256),
            wave: upload(&context, &queue, &vec![Complex32::ONE; size * size])?,
            twiddles: upload(&context, &queue, &(0..size / 2).map(twiddle).collect::<Vec<_>>())?,
            propagator: upload(&context, &queue, &optics.propagator)?,
            amplitude: upload(&context, &queue, &optics.amplitude)?,
            support: upload(&context, &queue, &optics.support)?,
            transform,
            propagate: Kernel::create(&program, "propagate")?,
            fit_measurement: Kernel::create(&program, "fit_measurement")?,
            fit_object: Kernel::create(&program, "fit_object")?,
            queue,
        })
    }

    fn transform(&self, sign: f32) -> opencl3::Result<()> {
        for along in [1, self.size as u32] {
            let mut launch = ExecuteKernel::new(&self.transform);
            // SAFETY: the arguments match the kernel's, and there is one group for each line.
            unsafe {
                launch.set_arg(&self.wave).set_arg(&self.twiddles).set_arg(&along).set_arg(&sign);
                launch.set_global_work_size(self.size * self.group).set_local_work_size(self.group);
                launch.enqueue_nd_range(&self.queue)?;
            }
        }
        Ok(())
    }

    fn each_pixel<T>(
        &self,
        kernel: &Kernel,
        with: &Buffer<T>,
        sign: Option<f32>,
    ) -> opencl3::Result<()> {
        let mut launch = ExecuteKernel::new(kernel);
        // SAFETY: these kernels take the wave and one more buffer with a value for each pixel.
        unsafe {
            launch.set_arg(&self.wave).set_arg(with);
            if let Some(sign) = &sign {
                launch.set_arg(sign);
            }
            launch
                .set_global_work_size(self.size * self.size)
                .enqueue_nd_range(&self.queue)
                .map(drop)
        }
    }

    fn propagate(&self, sign: f32) -> opencl3::Result<()> {
        self.transform(1.0)?;
        self.each_pixel(&self.propagate, &self.propagator, Some(sign))?;
        self.transform(-1.0)
    }
}

impl Solver for OpenCl {
    fn load(&mut self, optics: Optics) -> anyhow::Result<()> {
        let queue = &self.queue;
        // SAFETY: the writes block, and OpenCL refuses one that is longer than its buffer.
        unsafe {
            queue.enqueue_write_buffer(
                &mut self.propagator,
                CL_BLOCKING,
                0,
                &optics.propagator,
                &[],
            )?;
            queue.enqueue_write_buffer(
                &mut self.amplitude,
                CL_BLOCKING,
                0,
                &optics.amplitude,
                &[],
            )?;
            queue.enqueue_write_buffer(&mut self.support, CL_BLOCKING, 0, &optics.support, &[])?;
        }
        Ok(())
    }

    fn iterate(&mut self, wave: &mut [Complex32], iterations: u32) -> anyhow::Result<()> {
        // SAFETY: the write blocks, so `wave` outlives it.
        unsafe { self.queue.enqueue_write_buffer(&mut self.wave, CL_BLOCKING, 0, wave, &[])? };
        for _ in 0..iterations {
            self.propagate(1.0)?;
            self.each_pixel(&self.fit_measurement, &self.amplitude, None)?;
            self.propagate(-1.0)?;
            self.each_pixel(&self.fit_object, &self.support, None)?;
        }
        // SAFETY: the read blocks, so `wave` outlives it.
        unsafe { self.queue.enqueue_read_buffer(&self.wave, CL_BLOCKING, 0, wave, &[])? };
        Ok(())
    }
}

fn upload<T>(context: &Context, queue: &CommandQueue, values: &[T]) -> opencl3::Result<Buffer<T>> {
    // SAFETY: no host pointer is kept, and the write blocks.
    unsafe {
        let mut buffer =
            Buffer::create(context, CL_MEM_READ_WRITE, values.len(), std::ptr::null_mut())?;
        queue.enqueue_write_buffer(&mut buffer, CL_BLOCKING, 0, values, &[])?;
        Ok(buffer)
    }
}
