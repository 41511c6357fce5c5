//! The one type that parses and compares locations.

use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A file or folder as table metadata names it.
///
/// The text is kept as written and is never percent-decoded: `%2F` in a stored path is three
/// characters of the file's name. Spellings of one place (`/a`, `file:/a`, `file:///a`) are equal.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Location(Arc<str>);

#[derive(PartialEq, Eq, Hash)]
enum Place<'a> {
    /// `Path` compares by component, so doubled slashes make no difference, as on disk.
    Local(&'a Path),
    /// In an object store every character of the key counts.
    Remote { scheme: &'a str, key: &'a str },
}

impl Location {
    pub fn new(text: impl Into<Arc<str>>) -> Self {
        Self(text.into())
    }

    /// The absolute `file://` location of a path, which need not exist.
    pub fn of_path(path: &Path) -> io::Result<Self> {
        let mut absolute = std::path::PathBuf::new();
        for component in std::path::absolute(path)?.components() {
            absolute.push(component);
            // `..` after a link does not lead where it seems to, so ask the file system.
            if component == std::path::Component::ParentDir {
                absolute = absolute.canonicalize()?;
            }
        }
        let text = absolute.to_str().ok_or_else(|| io::Error::other("the path is not valid UTF-8"))?;
        Ok(Self::new(format!("file://{text}")))
    }

    /// The form in which a location that a user gives is stored: other engines have other working folders.
    pub fn absolute(&self) -> io::Result<Self> {
        match self.local_path() {
            Some(path) => Self::of_path(path),
            None => crate::cloud::Address::of(self).map(|_| Self::new(self.0.trim_end_matches('/'))),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Appends segments that are already escaped.
    pub fn join(&self, relative: &str) -> Self {
        Self::new(format!("{}/{relative}", self.0.trim_end_matches('/')))
    }

    pub fn file_name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// The text before the last slash.
    pub fn folder(&self) -> &str {
        self.0.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    /// The path without scheme and host. Two spellings of it may or may not be one file.
    pub fn bare_path(&self) -> &str {
        Self::bare(&self.0)
    }

    pub fn bare(location: &str) -> &str {
        match location.split_once(':').filter(|(scheme, _)| !scheme.contains('/')) {
            Some((_, rest)) => rest
                .strip_prefix("//")
                .map_or(rest, |hosted| hosted.find('/').map_or("", |slash| &hosted[slash..])),
            None => location,
        }
    }

    /// Whether both are in object storage of one kind, where buckets of different names never meet.
    pub fn shares_store_with(&self, other: &Self) -> bool {
        matches!((self.place(), other.place()), (Place::Remote { scheme: a @ ("s3" | "gs"), .. }, Place::Remote { scheme: b, .. }) if a == b)
    }

    /// Whether this is `folder`, or certainly lies below it.
    pub fn is_within(&self, folder: &Location) -> bool {
        self == folder || self.is_inside(folder)
    }

    /// How many small files like this one to ask for at a time. A store takes long to answer each.
    pub fn reads_at_once(&self) -> usize {
        if self.local_path().is_some() { 8 } else { 64 }
    }

    pub fn local_path(&self) -> Option<&Path> {
        match self.place() {
            Place::Local(path) => Some(path),
            Place::Remote { .. } => None,
        }
    }

    /// Whether this certainly lies below `folder`. Relative paths and paths with `..` never do.
    pub fn is_inside(&self, folder: &Location) -> bool {
        match (self.place(), folder.place()) {
            (Place::Local(path), Place::Local(folder)) => {
                let climbs = path.components().any(|part| part == std::path::Component::ParentDir);
                path.is_absolute()
                    && folder.is_absolute()
                    && !climbs
                    && path != folder
                    && path.starts_with(folder)
            }
            (Place::Remote { scheme, key }, Place::Remote { scheme: folder_scheme, key: folder }) => {
                let rest = key.strip_prefix(folder.trim_end_matches('/'));
                scheme == folder_scheme
                    && rest.is_some_and(|rest| {
                        rest.starts_with('/') && !rest.split('/').any(|part| part == "..")
                    })
            }
            _ => false,
        }
    }

    fn place(&self) -> Place<'_> {
        if let Some(rest) = self.0.strip_prefix("file:") {
            let path = match rest.strip_prefix("//") {
                Some(hosted) if hosted.starts_with("localhost/") => &hosted["localhost".len()..],
                Some(path) => path,
                None => rest,
            };
            return Place::Local(Path::new(path));
        }
        match self.0.split_once("://").filter(|(scheme, _)| !scheme.contains('/')) {
            Some(("s3a" | "s3n", key)) => Place::Remote { scheme: "s3", key },
            Some(("abfss", key)) => Place::Remote { scheme: "abfs", key },
            Some(("wasbs", key)) => Place::Remote { scheme: "wasb", key },
            Some((scheme, key)) => Place::Remote { scheme, key },
            None => Place::Local(Path::new(&*self.0)),
        }
    }
}

/// Turns any text into one path segment that every engine resolves the same way.
pub fn escape_segment(text: &str) -> String {
    let only_dots = text.bytes().all(|byte| byte == b'.');
    let mut escaped = String::with_capacity(text.len());
    for byte in text.bytes() {
        if byte.is_ascii_alphanumeric() || b"_-".contains(&byte) || (byte == b'.' && !only_dots) {
            escaped.push(byte.into());
        } else {
            let _ = write!(escaped, "%{byte:02X}");
        }
    }
    escaped
}

impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || self.place() == other.place()
    }
}

impl Eq for Location {}

impl Hash for Location {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.place().hash(state);
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn spellings_of_one_file_are_equal() {
        let local = ["/w/t/a", "file:/w/t/a", "file:///w/t/a", "file://localhost/w/t/a", "/w//t/./a"];
        assert_eq!(local.map(Location::new).into_iter().collect::<HashSet<_>>().len(), 1);
        assert_eq!(Location::new("s3a://b/k"), Location::new("s3://b/k"));
    }

    #[test]
    fn different_files_differ() {
        for (a, b) in [("/w/a%2Fb", "/w/a/b"), ("s3://a/k", "s3://b/k"), ("s3://b//k", "s3://b/k")] {
            assert_ne!(Location::new(a), Location::new(b));
        }
    }

    #[test]
    fn inside_means_below_a_whole_segment() {
        let cases = [
            ("/w/t/data/a", "file:///w/t/", true),
            ("/w/t_2/a", "/w/t", false),
            ("/w/t", "/w/t", false),
            ("/w/t/../u/a", "/w/t", false),
            ("t/a", "t", false),
            ("s3a://b/t/a", "s3://b/t", true),
            ("s3://b/t_2/a", "s3://b/t", false),
            ("s3://b/t/../u/a", "s3://b/t", false),
        ];
        for (file, folder, inside) in cases {
            assert_eq!(Location::new(file).is_inside(&Location::new(folder)), inside, "{file} in {folder}");
        }
    }

    #[test]
    fn escaped_text_is_one_segment() {
        assert_eq!(escape_segment("a/b #?%+é.x"), "a%2Fb%20%23%3F%25%2B%C3%A9.x");
        assert_eq!(escape_segment(".."), "%2E%2E");
    }
}
