//! What Hive and its heirs say with the names of files and folders.

use itertools::Itertools;

pub(super) const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// Such as `_SUCCESS` or `.part-0.crc`. `path` is below the folder that was named.
pub fn is_hidden(path: &str) -> bool {
    path.split('/').any(|part| part.starts_with(['.', '_']) && !part.contains('='))
}

/// The `key=value` folders of `path`.
pub fn hive_values(path: &str) -> impl Iterator<Item = (String, Option<String>)> {
    // Hive escapes with percent signs alone, and leaves a plus as it is.
    let decode = |text: &str| {
        form_urlencoded::parse(format!("={}", text.replace('+', "%2B").replace('&', "%26")).as_bytes())
            .map(|(_, text)| text.into_owned())
            .collect::<String>()
    };
    path.split('/').dropping_back(1).filter_map(move |folder| {
        folder
            .split_once('=')
            .map(|(name, value)| (decode(name), (value != HIVE_NULL).then(|| decode(value))))
    })
}
