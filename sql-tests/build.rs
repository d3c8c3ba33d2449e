//! Makes a test of each file in `slt/`.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=slt");
    let mut tests = Vec::new();
    for entry in fs::read_dir("slt")? {
        if let Some(stem) = entry?.file_name().to_string_lossy().strip_suffix(".slt") {
            let name = stem.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
            tests.push(format!("slt_file!(r#{name}, \"{stem}.slt\");\n"));
        }
    }
    tests.sort();
    fs::write(Path::new(&env::var_os("OUT_DIR").expect("Cargo sets it")).join("slt_files.rs"), tests.concat())
}
