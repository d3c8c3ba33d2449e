//! The names that rotation gives to a log's older generations.

const SEPARATORS: [char; 3] = ['.', '-', '_'];

/// `app.log` for `app.log.1`, `app.log-20240131`, `app.1.log`, `app.log.2.gz` or `app.log.gz`.
pub(super) fn original(name: &str) -> Option<String> {
    let plain = [".gz", ".zst"].iter().find_map(|extension| name.strip_suffix(extension));
    let numbered = plain.unwrap_or(name);
    let with_extension = || {
        let (rest, extension) = numbered.rsplit_once('.')?;
        let (stem, number) = rest.rsplit_once('.')?;
        is_number(number).then(|| format!("{stem}.{extension}"))
    };
    // The longest such ending counts, as in app.log.2024-01-31.
    let unnumbered = numbered.match_indices(SEPARATORS).find(|(at, _)| is_number(&numbered[at + 1..]));
    unnumbered.map(|(at, _)| numbered[..at].to_owned()).or_else(with_extension).or(plain.map(str::to_owned))
}

fn is_number(text: &str) -> bool {
    let is_part = |next: char| next.is_ascii_digit() || SEPARATORS.contains(&next);
    text.starts_with(|first: char| first.is_ascii_digit()) && text.chars().all(is_part)
}

/// Whether `name` could be what a file was renamed to, such as `app-old.log` or `app.log.done` for `app.log`.
pub(super) fn is_related(name: &str, earlier: &str) -> bool {
    let earlier = original(earlier).unwrap_or_else(|| earlier.to_owned());
    let stem = earlier.rsplit_once('.').filter(|(_, extension)| !extension.contains('/'));
    name.strip_prefix(stem.map_or(&*earlier, |(stem, _)| stem)).is_some_and(|rest| rest.starts_with(SEPARATORS))
}

/// Each start of a name that a separator follows.
pub(super) fn starts(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices(SEPARATORS).map(|(at, _)| &name[..at])
}
