//! Tensors over borrowed memory.

use std::marker::PhantomData;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use truespan_core::overlap::overlaps_itself;
use truespan_core::{Layout, Result, ensure};

use crate::access::Tenure;
use crate::tensor::Shared;
use crate::{Device, Element, RawView, Tensor};

/// Lends memory that lives for `'env` to tensors, until its [`scope`] ends.
pub struct Scope<'env> {
    loans: Mutex<Vec<Weak<Shared>>>,
    /// Invariant, so that no shorter borrow can pass for one of `'env`.
    env: PhantomData<fn(&'env ()) -> &'env ()>,
}

/// Runs `work`, in which tensors may borrow slices and `ndarray` views without a copy.
///
/// Results own their memory, and outlive the scope. A borrowed tensor, or a view of one, that is used
/// after the scope gives an error.
///
/// ```
/// let (a, v, mut y) = (vec![1f32, 2., 3., 4., 5., 6.], [1f32, 0., -1.], [0f32; 2]);
/// let escaped = truespan::scope(|lend| {
///     let (a, v) = (lend.slice(&a, &[2, 3])?, lend.slice(&v, &[3])?);
///     truespan::matmul(&a, &v).out(&lend.slice_mut(&mut y, &[2])?).run()
/// })?;
/// assert_eq!(y, [-2., -2.]);
/// assert!(escaped.to_vec::<f32>().is_err());
/// # Ok::<(), truespan::Error>(())
/// ```
///
/// What is lent must outlive the scope:
///
/// ```compile_fail,E0597
/// truespan::scope(|lend| {
///     let local = vec![1f32];
///     lend.slice(&local, &[1])
/// });
/// ```
pub fn scope<'env, T>(work: impl FnOnce(&Scope<'env>) -> T) -> T {
    work(&Scope { loans: Mutex::default(), env: PhantomData })
}

impl<'env> Scope<'env> {
    /// A read-only tensor over `values`, in row-major order.
    pub fn slice<T: Element>(&self, values: &'env [T], shape: &[u64]) -> Result<Tensor> {
        let layout = filling(values.len(), shape)?;
        // SAFETY: the layout covers just the slice, which is borrowed for 'env.
        unsafe { self.lend(values.as_ptr(), shape, layout.strides(), false) }
    }

    /// A tensor over `values`, in row-major order, that may be an op's [`out`](crate::Call::out).
    pub fn slice_mut<T: Element>(&self, values: &'env mut [T], shape: &[u64]) -> Result<Tensor> {
        let layout = filling(values.len(), shape)?;
        // SAFETY: the layout covers just the slice, which is borrowed mutably for 'env.
        unsafe { self.lend(values.as_mut_ptr(), shape, layout.strides(), true) }
    }

    /// # Safety
    /// The elements must be borrowed for `'env`, and mutably if they are `writable`.
    unsafe fn lend<T: Element>(
        &self,
        first: *const T,
        shape: &[u64],
        strides: &[i64],
        writable: bool,
    ) -> Result<Tensor> {
        let view = RawView {
            address: first as u64,
            dtype: T::DTYPE,
            shape,
            strides,
            device: Device::cpu()?,
            writable,
        };
        // SAFETY: every op checks the tenure under a lock, and dropping the scope ends it within 'env.
        let tensor = unsafe { Tensor::from_raw(view, ()) }?;
        let (span, own) = (tensor.layout.span(), tensor.layout.without_repeats()?);
        if span.end - span.start > own.count() || overlaps_itself(&own) {
            *tensor.shared.access.write().unwrap_or_else(PoisonError::into_inner) = Tenure::ElementsOnly;
        }
        let mut loans = self.loans.lock().unwrap_or_else(PoisonError::into_inner);
        if loans.len() == loans.capacity() {
            loans.retain(|loan| loan.strong_count() > 0);
        }
        loans.push(Arc::downgrade(&tensor.shared));
        Ok(tensor)
    }
}

#[cfg(feature = "ndarray")]
impl<'env> Scope<'env> {
    /// A read-only tensor over an `ndarray` view of any strides.
    ///
    /// ```
    /// use ndarray::{Array2, array, s};
    ///
    /// let (a, mut y) = (array![[1f32, 2., 3.], [4., 5., 6.]], Array2::<f32>::zeros((3, 2)));
    /// truespan::scope(|lend| {
    ///     let (ends, out) = (lend.view(a.slice(s![..;-1, ..;2]))?, lend.view_mut(y.slice_mut(s![1.., ..]))?);
    ///     assert!(ends.as_strided(&[1], &[1], 1).is_err());
    ///     truespan::negative(&ends).out(&out).run().map(drop)
    /// })?;
    /// assert_eq!(y, array![[0., 0.], [-4., -6.], [-1., -3.]]);
    /// # Ok::<(), truespan::Error>(())
    /// ```
    pub fn view<T: Element, D: ndarray::Dimension>(
        &self,
        view: ndarray::ArrayView<'env, T, D>,
    ) -> Result<Tensor> {
        let (shape, strides) = widened(view.shape(), view.strides());
        // SAFETY: those are the view's elements, which it borrows for 'env.
        unsafe { self.lend(view.as_ptr(), &shape, &strides, false) }
    }

    /// A tensor over an `ndarray` view that may be an op's [`out`](crate::Call::out).
    pub fn view_mut<T: Element, D: ndarray::Dimension>(
        &self,
        mut view: ndarray::ArrayViewMut<'env, T, D>,
    ) -> Result<Tensor> {
        let (shape, strides) = widened(view.shape(), view.strides());
        // SAFETY: those are the view's elements, which it borrows mutably for 'env.
        unsafe { self.lend(view.as_mut_ptr(), &shape, &strides, true) }
    }
}

#[cfg(feature = "ndarray")]
fn widened(shape: &[usize], strides: &[isize]) -> (Vec<u64>, Vec<i64>) {
    shape.iter().zip(strides).map(|(&extent, &stride)| (extent as u64, stride as i64)).unzip()
}

fn filling(length: usize, shape: &[u64]) -> Result<Layout> {
    let layout = Layout::contiguous(shape)?;
    ensure!(
        layout.count() == length as u64,
        Shape,
        "shape {shape:?} has {} elements, not {length}",
        layout.count()
    );
    Ok(layout)
}

impl Drop for Scope<'_> {
    /// Waits for the calls that other threads are running on the loans.
    fn drop(&mut self) {
        let loans = self.loans.get_mut().unwrap_or_else(PoisonError::into_inner);
        for loan in loans.iter().filter_map(Weak::upgrade) {
            *loan.access.write().unwrap_or_else(PoisonError::into_inner) = Tenure::Ended;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use crate::{ErrorKind, scope};

    #[test]
    fn a_loan_is_the_callers_own_memory() {
        let (values, mut other) = ([1u8, 2, 3, 4], [0u8; 4]);
        let doubled = scope(|lend| {
            let lent = lend.slice(&values, &[2, 2]).unwrap();
            assert_eq!(lent.address(), Some(values.as_ptr() as u64));
            assert_eq!(lend.slice(&values, &[5]).unwrap_err().kind(), ErrorKind::Shape);
            let writable = lend.slice_mut(&mut other, &[2, 2]).unwrap();
            assert_eq!(crate::copy(&writable).out(&lent).run().unwrap_err().kind(), ErrorKind::Shape);
            crate::add(&lent, &lent).run().unwrap()
        });
        assert_eq!(doubled.to_vec::<u8>().unwrap(), [2, 4, 6, 8]);
    }

    #[test]
    fn a_panic_ends_the_loans_too() {
        let (values, mut escaped) = ([1u8, 2], None);
        let work = || {
            scope(|lend| {
                escaped = lend.slice(&values, &[2]).and_then(|lent| lent.narrow(0, 1, 1)).ok();
                panic!("in the scope")
            })
        };
        assert!(catch_unwind(AssertUnwindSafe(work)).is_err());
        let escaped = escaped.unwrap();
        for refusal in [escaped.to_bytes().err(), crate::copy(&escaped).verify(&escaped).run().err()] {
            assert!(refusal.unwrap().to_string().contains("outlived its scope"));
        }
    }
}
