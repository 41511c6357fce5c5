//! The files that a path, a folder or a glob stands for.

use std::sync::Arc;

use bergsql_storage::{Location, Storage};
use bergsql_table::import::folders::{hive_values, is_hidden};
use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use regex::Regex;

use crate::{Error, Result};

#[derive(Debug, Clone)]
pub struct File {
    pub storage: Arc<dyn Storage>,
    pub location: Location,
    pub size: u64,
    /// In milliseconds since 1970.
    pub modified: Option<i64>,
    /// What its `key=value` folders say.
    pub folders: Vec<(String, Option<String>)>,
}

/// Picks among the files of a folder, by their paths below it.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub names: Vec<String>,
    pub regex: Option<Regex>,
}

/// In the order of their paths. `path` is a glob only if nothing has that very name.
pub async fn find(storage: Arc<dyn Storage>, path: &str, filter: &Filter) -> Result<Vec<File>> {
    let mut files = below(&storage, path, None).await?;
    if let (Some(first), true) = (path.find(['*', '?', '[']), files.is_empty()) {
        let (folder, rest) = path.split_at(path[..first].rfind('/').map_or(0, |slash| slash + 1));
        let pattern = Pattern::new(rest)
            .map_err(|cause| Error::NoFiles(format!("{path} is not a glob: {}", cause.msg)))?;
        files = below(&storage, if folder.is_empty() { "." } else { folder }, Some(pattern)).await?;
    }
    if let Some(missing) = filter.names.iter().find(|name| !files.iter().any(|(path, _)| path == *name)) {
        return Err(Error::NoFiles(format!("there is no file {missing} in {path}")));
    }
    files.retain(|(path, _)| {
        (filter.names.is_empty() || filter.names.contains(path))
            && filter.regex.as_ref().is_none_or(|regex| regex.is_match(path))
    });
    if files.is_empty() {
        let matching = if filter.regex.is_some() { " that REGEX matches" } else { "" };
        return Err(Error::NoFiles(format!("there is no file at {path}{matching}")));
    }
    files.sort_by(|(a, _), (b, _)| a.cmp(b));
    Ok(files.into_iter().map(|(_, file)| file).collect())
}

/// Each with its path below `folder`.
async fn below(
    storage: &Arc<dyn Storage>,
    folder: &str,
    pattern: Option<Pattern>,
) -> Result<Vec<(String, File)>> {
    let folder = Location::new(folder)
        .absolute()
        .map_err(|cause| Error::NoFiles(format!("cannot read {folder}: {cause}")))?;
    let within_folders = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let (mut pages, mut files) = (storage.list(&folder, None), Vec::new());
    while let Some(page) = pages.try_next().await? {
        for listed in page {
            let path = listed
                .location
                .bare_path()
                .strip_prefix(folder.bare_path())
                .unwrap_or_default()
                .trim_start_matches('/');
            // A glob that matches a folder takes all that is in it.
            let mut starts = path.match_indices('/').map(|(slash, _)| &path[..slash]).chain([path]);
            let is_wanted = pattern
                .as_ref()
                .is_none_or(|pattern| starts.any(|start| pattern.matches_with(start, within_folders)));
            if !is_wanted || is_hidden(path) {
                continue;
            }
            let size =
                if listed.is_link { storage.size(&listed.location).await?.unwrap_or(1) } else { listed.size };
            let (path, folders) = (path.to_owned(), hive_values(path).collect());
            files.push((
                path,
                File {
                    storage: storage.clone(),
                    location: listed.location.clone(),
                    size,
                    modified: listed.modified,
                    folders,
                },
            ));
        }
    }
    Ok(files)
}
