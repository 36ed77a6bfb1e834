//! Names the shared library as it is installed.

fn main() {
    let name = match std::env::var("CARGO_CFG_TARGET_VENDOR").as_deref() {
        Ok("apple") => "-install_name,@rpath/libtruespan.0.dylib",
        _ => "-soname,libtruespan.so.0",
    };
    println!("cargo::rustc-cdylib-link-arg=-Wl,{name}");
    println!("cargo::rerun-if-changed=build.rs");
}
