//! The user's state folder, which holds the prompt's history and the server's generated password.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::{env, io};

pub fn folder() -> io::Result<PathBuf> {
    let chosen = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = chosen.or_else(|| Some(env::home_dir()?.join(".local/state")));
    Ok(base.ok_or(io::Error::other("there is no home folder"))?.join("bergsql"))
}

/// The path of a file in the folder, which is created for its owner alone.
pub fn file(name: &str) -> io::Result<PathBuf> {
    let folder = folder()?;
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    Ok(folder.join(name))
}
