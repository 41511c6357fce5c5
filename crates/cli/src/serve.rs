//! `bergsql serve`: the password, the listener, and stopping on a signal.

use std::env::{self, VarError};
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bergsql_engine::Engine;
use bergsql_wire::{Credentials, USER};
use rand::distr::{Alphanumeric, SampleString};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::signal::unix::SignalKind;

use crate::failure::{Failure, Result};
use crate::interrupt::{self, Interrupt};
use crate::state;

const PASSWORD_VARIABLE: &str = "BERGSQL_PASSWORD";
const PASSWORD_LENGTH: usize = 32;

pub async fn serve(address: &str, engine: Engine) -> Result<()> {
    let credentials = Credentials::new(&password()?);
    // Caught before the address is announced, so that whoever reads it can stop the server cleanly at once.
    let interrupt = Interrupt::catch()?;
    let mut terminate = interrupt::listen(SignalKind::terminate())?;

    let cannot_listen = |error| {
        Failure::new(
            format!("cannot listen on {address}: {error}"),
            Some("choose another address with --listen HOST:PORT"),
        )
    };
    let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    if !address.ip().to_canonical().is_loopback() {
        tracing::warn!(
            "{address} can be reached from other machines and there is no TLS: statements and results travel unencrypted"
        );
    }
    tracing::info!("listening on {address}");

    let shutdown = async {
        tokio::select! {
            () = interrupt.pressed() => {}
            _ = terminate.recv() => {}
        }
        tracing::info!("shutting down");
    };
    bergsql_wire::serve(listener, engine, credentials, shutdown).await;
    Ok(())
}

fn password() -> Result<String> {
    let unusable = |problem| {
        Failure::new(
            format!("{PASSWORD_VARIABLE} is {problem}"),
            Some("set a password, or unset it to have one generated"),
        )
    };
    match env::var(PASSWORD_VARIABLE) {
        Ok(password) if password.is_empty() => Err(unusable("empty")),
        Ok(password) => Ok(password),
        Err(VarError::NotUnicode(_)) => Err(unusable("not UTF-8")),
        Err(VarError::NotPresent) => {
            let hint = format!("no file is needed when {PASSWORD_VARIABLE} is set");
            let failure = |what: String, error| Failure::new(format!("{what}: {error}"), Some(&hint));
            let path = state::file("password")
                .map_err(|error| failure("cannot make a state folder".into(), error))?;
            let password = kept_password(&path)
                .map_err(|error| failure(format!("cannot use {}", path.display()), error))?;
            tracing::info!("the password of user {USER} is in {}", path.display());
            Ok(password)
        }
    }
}

fn kept_password(path: &Path) -> io::Result<String> {
    if !path.try_exists()? {
        // A temporary file is its owner's alone, and appears under the name whole or not at all.
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        writeln!(file, "{}", Alphanumeric.sample_string(&mut rand::rng(), PASSWORD_LENGTH))?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(path) {
            Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => return Err(failed.error),
            // Otherwise it is there, perhaps from a server that started at the same moment.
            _ => {}
        }
    }
    if fs::metadata(path)?.permissions().mode() & 0o077 != 0 {
        return Err(io::Error::other("other users have access to it; run chmod 600 on it"));
    }
    match fs::read_to_string(path)?.trim_end_matches(['\r', '\n']) {
        "" => Err(io::Error::other("it is empty; delete it to have a password generated")),
        password => Ok(password.to_owned()),
    }
}
