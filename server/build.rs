//! Lists the files of the console's bundle, so that they are compiled into the binary.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let variable = |name| PathBuf::from(env::var_os(name).expect("cargo sets it"));
    let bundle = variable("CARGO_MANIFEST_DIR").join("../console/dist");
    println!("cargo::rerun-if-changed={}", bundle.display());
    let mut files = Vec::new();
    list(&bundle, &mut files)?;
    files.sort();
    let entry = |file: &PathBuf| {
        let path = Path::new("/").join(file.strip_prefix(&bundle).expect("it was found there"));
        format!("({path:?}, include_bytes!({file:?})),\n")
    };
    fs::write(variable("OUT_DIR").join("bundle.rs"), format!("&[\n{}]", files.iter().map(entry).collect::<String>()))
}

fn list(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if path.is_dir() => list(&path, files)?,
            path => files.push(path),
        }
    }
    Ok(())
}
