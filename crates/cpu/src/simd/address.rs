//! Raw addresses, with no alignment and no lifetime.

use std::ptr;

pub const CACHE_LINE: usize = 64;

/// The address of a byte. Arithmetic on it is safe, and may leave the allocation.
#[derive(Clone, Copy, Debug)]
pub struct Address(*mut u8);

// SAFETY: an address is a number; whoever reads or writes through it answers for the access.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl Address {
    pub const NULL: Self = Self(ptr::null_mut());

    pub fn new(address: u64) -> Self {
        Self(ptr::with_exposed_provenance_mut(address as usize))
    }

    #[inline(always)]
    pub fn of<T>(place: &mut T) -> Self {
        Self(ptr::from_mut(place).cast())
    }

    /// An address that may only be read.
    pub fn of_constant<T>(constant: &'static T) -> Self {
        Self(ptr::from_ref(constant).cast_mut().cast())
    }

    #[inline(always)]
    pub fn pointer<T>(self) -> *mut T {
        self.0.cast()
    }

    #[inline(always)]
    pub fn plus(self, bytes: usize) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    /// `count` strides further on.
    #[inline(always)]
    pub fn step(self, count: usize, stride: isize) -> Self {
        self.plus(count.wrapping_mul(stride.cast_unsigned()))
    }

    /// # Safety
    /// A `T` must lie here.
    #[inline(always)]
    pub unsafe fn read<T>(self) -> T {
        // SAFETY: the caller's.
        unsafe { self.pointer::<T>().read_unaligned() }
    }

    /// # Safety
    /// There must be room for a `T` here, which no other thread uses.
    #[inline(always)]
    pub unsafe fn write<T>(self, value: T) {
        // SAFETY: the caller's.
        unsafe { self.pointer::<T>().write_unaligned(value) }
    }

    /// # Safety
    /// Both addresses must hold `bytes` bytes, apart from each other.
    #[inline(always)]
    pub unsafe fn copy_to(self, to: Self, bytes: usize) {
        // SAFETY: the caller's.
        unsafe { ptr::copy_nonoverlapping(self.0, to.0, bytes) }
    }

    /// # Safety
    /// There must be `bytes` bytes here, which no other thread uses.
    #[inline(always)]
    pub unsafe fn clear(self, bytes: usize) {
        // SAFETY: the caller's.
        unsafe { self.0.write_bytes(0, bytes) }
    }

    /// Asks for the cache line, which need not exist.
    #[inline(always)]
    pub fn prefetch(self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch reads nothing and never faults.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(self.pointer());
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: a prefetch reads nothing and never faults.
        unsafe {
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) self.0, options(nostack, readonly, preserves_flags));
        }
    }
}

/// A register's worth of stack, for loads and stores that no one instruction can do.
#[derive(Default)]
#[repr(align(64))]
pub struct Spill([u64; 8]);

impl Spill {
    /// `count` elements of `size` bytes, then zeros.
    ///
    /// # Safety
    /// The elements must exist and fit a register.
    #[cold]
    #[inline(never)]
    pub unsafe fn gather(from: Address, stride: isize, count: usize, size: usize) -> Self {
        let mut spill = Self::default();
        // SAFETY: the caller's.
        unsafe { move_elements((from, stride), (spill.address(), size as isize), count, size) };
        spill
    }

    /// Writes out the first `count` elements of `size` bytes.
    ///
    /// # Safety
    /// There must be room for them, and they must fit a register.
    #[cold]
    #[inline(never)]
    pub unsafe fn scatter(&mut self, to: Address, stride: isize, count: usize, size: usize) {
        // SAFETY: the caller's.
        unsafe { move_elements((self.address(), size as isize), (to, stride), count, size) }
    }

    #[inline(always)]
    pub fn address(&mut self) -> Address {
        Address::of(&mut self.0)
    }
}

/// Reads a `T` of which only the first `count` elements of `size` bytes exist.
#[inline(always)]
pub(super) unsafe fn read_part<T>(from: Address, count: usize, size: usize) -> T {
    // SAFETY: the caller vouches for the elements, and a spill holds any register.
    unsafe {
        if count * size == size_of::<T>() {
            from.read()
        } else {
            Spill::gather(from, size as isize, count, size).address().read()
        }
    }
}

/// Writes the first `count` elements of `size` bytes of `value`.
#[inline(always)]
pub(super) unsafe fn write_part<T>(value: T, to: Address, count: usize, size: usize) {
    // SAFETY: the caller vouches for the room, and a spill holds any register.
    unsafe {
        if count * size == size_of::<T>() {
            to.write(value);
        } else {
            let mut spill = Spill::default();
            spill.address().write(value);
            spill.scatter(to, size as isize, count, size);
        }
    }
}

type Strided = (Address, isize);

#[inline(always)]
unsafe fn move_elements(from: Strided, to: Strided, count: usize, size: usize) {
    #[inline(always)]
    unsafe fn each<T>(from: Strided, to: Strided, count: usize) {
        for at in 0..count {
            // SAFETY: the caller's.
            unsafe { to.0.step(at, to.1).write(from.0.step(at, from.1).read::<T>()) }
        }
    }
    // SAFETY: the caller's.
    unsafe {
        match size {
            1 => each::<u8>(from, to, count),
            2 => each::<u16>(from, to, count),
            4 => each::<u32>(from, to, count),
            _ => each::<u64>(from, to, count),
        }
    }
}
