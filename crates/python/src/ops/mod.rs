//! The ops. Arguments arrive as plain objects, so that a bad one gets an error that names it.

#![expect(clippy::too_many_arguments, reason = "these are the Python signatures")]

/// For each optional argument that was given, calls the option of its name with what is read from it.
macro_rules! with {
    ($call:expr; $($option:ident => $value:expr),+) => {{
        let call = $call;
        $(let call = if let Some($option) = $option { call.$option($value) } else { call };)+
        call
    }};
}

pub mod attention;
pub mod elementwise;
pub mod generate;
pub mod guards;
pub mod images;
pub mod moves;
pub mod products;
pub mod rows;

use crate::Object;

type Given<'a, 'py> = &'a Object<'py>;
type Optional<'a, 'py> = Option<&'a Object<'py>>;
