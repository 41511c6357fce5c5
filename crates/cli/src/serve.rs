//! `bergsql serve`: the users, TLS, the listener, and stopping on a signal.

use std::env::{self, VarError};
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use bergsql_engine::{Config, Engine, Role, User};
use bergsql_wire::{Accounts, Options, Tls};
use futures::StreamExt;
use rand::distr::{Alphanumeric, SampleString};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;

use crate::config::Server;
use crate::failure::{Failure, Result};
use crate::interrupt;
use crate::state;

/// An admin of everything.
const USER: &str = "bergsql";
const PASSWORD_FILE: &str = "password";
const PASSWORD_VARIABLE: &str = "BERGSQL_PASSWORD";
const PASSWORD_LENGTH: usize = 32;

pub async fn serve(address: &str, mut config: Config, server: Server) -> Result<()> {
    config.private_files.extend(state::folder().ok());
    let engine = Engine::open(config).await?;
    let options = options(server, &engine)?;
    // Caught before the address is announced, so that whoever reads it can stop the server cleanly at once.
    let stops = interrupt::stop_signals()?.inspect(|()| tracing::info!("shutting down"));

    let cannot_listen = |error| {
        Failure::new(
            format!("cannot listen on {address}: {error}"),
            Some("choose another address with --listen HOST:PORT"),
        )
    };
    let listener = TcpListener::bind(address).await.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    if !address.ip().to_canonical().is_loopback() && options.tls.is_none() && !options.allows_plaintext {
        return Err(Failure::new(
            format!("{address} can be reached from other machines, and there is no TLS"),
            Some("set tls-certificate and tls-key under [server], or give --allow-plaintext"),
        ));
    }
    tracing::info!("listening on {address}");

    bergsql_wire::serve(listener, engine, options, stops).await;
    Ok(())
}

fn options(mut server: Server, engine: &Engine) -> Result<Options> {
    for (user, _) in &server.users {
        if user.name == USER {
            return Err(Failure::new(
                format!("user {USER} is built in"),
                Some(&format!("{PASSWORD_VARIABLE} sets its password")),
            ));
        }
        if let Some(unknown) = user.catalogs().find(|catalog| !engine.has_catalog(catalog)) {
            let problem = format!("user {} has a role on {unknown}, which is not a catalog", user.name);
            return Err(Failure::new(problem, Some("a scope is *, CATALOG or CATALOG.NAMESPACE")));
        }
    }
    server.users.push((User::new(USER).grant(Role::Admin, "*")?, password()?));
    let read = |path: &Path| {
        fs::read(path).map_err(|error| Failure::because(format!("cannot read {}", path.display()), error))
    };
    let tls = match (&server.tls_certificate, &server.tls_key) {
        (Some(certificate), Some(key)) => {
            Some(Tls::new(&read(certificate)?, &read(key)?).map_err(|problem| Failure::new(problem, None))?)
        }
        (None, None) => None,
        _ => return Err(Failure::new("tls-certificate and tls-key must be set together", None)),
    };
    let defaults = Options::new(Accounts::new(server.users));
    Ok(Options {
        tls,
        allows_plaintext: server.allows_plaintext,
        max_connections: server.max_connections.map_or(defaults.max_connections, |count| count as usize),
        drain_time: server
            .drain_seconds
            .map_or(defaults.drain_time, |seconds| Duration::from_secs(seconds.into())),
        ..defaults
    })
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
            let path = state::file(PASSWORD_FILE)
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
