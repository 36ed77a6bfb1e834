//! truespan's C interface. `include/truespan.h` is made from this crate.
//!
//! # Safety
//! Every function asks the same of its caller: each pointer is null, or points to what its type and its
//! count say, and each tensor describes memory that stays valid until the work on it has ended.

#![allow(clippy::missing_safety_doc, reason = "the crate's doc holds it for all")]
#![allow(clippy::too_many_arguments, reason = "a C function names its arguments one by one")]

mod call;
mod devices;
mod ops;
mod pointers;
mod status;
mod tensor;

#[cfg(test)]
mod tests {
    use std::{env, fs};

    #[test]
    fn the_header_is_what_cbindgen_makes() {
        let own = env!("CARGO_MANIFEST_DIR");
        let config = cbindgen::Config::from_file(format!("{own}/cbindgen.toml")).unwrap();
        let made =
            cbindgen::Builder::new().with_config(config).with_src(format!("{own}/src/lib.rs")).generate();
        let (mut header, path) = (Vec::new(), format!("{own}/../../include/truespan.h"));
        made.unwrap().write(&mut header);
        if env::var_os("TRUESPAN_RENEW").is_some() {
            fs::write(&path, &header).unwrap();
        }
        assert!(fs::read(path).unwrap() == header, "run this test with TRUESPAN_RENEW=1");
    }
}
