//! Reads and writes what C's pointers point to.

use std::ffi::{CStr, c_char};
use std::str::FromStr;
use std::{mem, ptr, slice};

use truespan::{Error, Result};
use truespan_core::{ensure, error};

/// No struct will grow this large, so a larger size was never set.
const LARGEST_STRUCT: usize = 1 << 16;
/// A longer list is a count that was never set.
const LONGEST_LIST: usize = 1 << 31;

/// A struct whose first field is its size, so that later releases can add to it.
///
/// # Safety
/// It must start with a `usize`, and all zero bytes must be a value of it.
pub(crate) unsafe trait Growing: Sized {
    /// Its size in the release that brought it. A smaller one is a slip, such as the size of a pointer.
    const FIRST_SIZE: usize;
}

/// The size that the caller's struct gives for itself.
pub(crate) unsafe fn size_of_given<T: Growing>(given: *const T, name: &str) -> Result<usize> {
    const { assert!(size_of::<usize>() <= T::FIRST_SIZE && T::FIRST_SIZE <= size_of::<T>()) };
    // SAFETY: the caller has seen that it is not null, and a `Growing` starts with its size.
    let size = unsafe { given.cast::<usize>().read_unaligned() };
    let is_plausible =
        (T::FIRST_SIZE..=LARGEST_STRUCT).contains(&size) && size.is_multiple_of(align_of::<T>());
    ensure!(is_plausible, Shape, "{name}.size is {size}; set it to the struct's sizeof");
    Ok(size)
}

/// The fields that the caller's struct has, and zero for the others. Null gives all zeros.
pub(crate) unsafe fn options<T: Growing>(given: *const T, name: &str) -> Result<T> {
    // SAFETY: zeros are a `T`, and the caller's struct is as long as it says.
    unsafe {
        let mut known: T = mem::zeroed();
        if !given.is_null() {
            let bytes = slice::from_raw_parts(given.cast::<u8>(), size_of_given(given, name)?);
            let (shared, newer) = bytes.split_at(bytes.len().min(size_of::<T>()));
            ensure!(
                newer.iter().all(|&byte| byte == 0),
                Shape,
                "{name} sets fields of a later release; upgrade truespan"
            );
            ptr::copy_nonoverlapping(shared.as_ptr(), (&raw mut known).cast(), shared.len());
        }
        Ok(known)
    }
}

/// Fills as much of the caller's struct as both know, but for its size. Null takes nothing.
pub(crate) unsafe fn report<T: Growing>(target: *mut T, name: &str, value: &T) -> Result<()> {
    if target.is_null() {
        return Ok(());
    }
    let after_size = size_of::<usize>();
    // SAFETY: both structs are at least this long.
    unsafe {
        let shared = size_of_given(target, name)?.min(size_of::<T>()) - after_size;
        ptr::copy_nonoverlapping(
            ptr::from_ref(value).cast::<u8>().add(after_size),
            target.cast::<u8>().add(after_size),
            shared,
        );
    }
    Ok(())
}

/// `first` may be null if `count` is zero.
pub(crate) unsafe fn list<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    ensure!(!first.is_null(), Shape, "{name} is null; give its {count} entries");
    ensure!(first.is_aligned() && count <= LONGEST_LIST, Shape, "{name} is no list of {count} entries");
    // SAFETY: the caller's list has that many.
    Ok(unsafe { slice::from_raw_parts(first, count) })
}

/// None for null.
pub(crate) unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<Option<&'a str>> {
    // SAFETY: the caller's string ends in a zero.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_str());
    text.transpose().map_err(|_| error!(Shape, "{name} is not UTF-8"))
}

/// An option that is given by name. Null takes its default.
pub(crate) unsafe fn named<T: FromStr<Err = Error> + Default>(word: *const c_char, name: &str) -> Result<T> {
    // SAFETY: as for `text`.
    unsafe { text(word, name) }?.map_or_else(|| Ok(T::default()), str::parse)
}

/// As much of `text` as fits, with a zero after it.
pub(crate) fn fixed<const N: usize>(text: &str) -> [c_char; N] {
    let kept = &text.as_bytes()[..text.floor_char_boundary(N - 1)];
    std::array::from_fn(|at| kept.get(at).map_or(0, |&byte| byte as c_char))
}

/// As many of `numbers` as fit, with zeros after them.
pub(crate) fn padded<const N: usize>(numbers: &[u64]) -> [i64; N] {
    std::array::from_fn(|at| numbers.get(at).map_or(0, |number| number.cast_signed()))
}
