//! Casts between the numeric dtypes.

use std::marker::PhantomData;

use truespan_core::{DType, Result};

use super::elementwise::{Elementwise, Run};
use crate::Isa;
use crate::autovec::{Routine, compiled, load, store};
use crate::element::{Element, with_element};

pub(super) fn between(isa: Isa, to: DType, from: DType) -> Result<Elementwise<2>> {
    let run = with_element!(to, To => with_element!(from, From => compiled::<Cast<To, From>, _, _>(isa))?)?;
    Ok(Elementwise::new(isa, [to, from], run))
}

struct Cast<To, From>(PhantomData<(To, From)>);

impl<To: Element, From: Element> Routine<Run<2>> for Cast<To, From> {
    #[inline(always)]
    unsafe fn run(([out, x], count): Run<2>) {
        for at in 0..count {
            // SAFETY: both runs hold `count` elements.
            unsafe { store(out, at, load::<From>(x, at).cast::<To>()) };
        }
    }
}
