//! Reads from MAINTAINERS which files each subsystem has.

pub(crate) struct Entry {
    pub(crate) title: String,
    /// Its `F:` lines.
    pub(crate) patterns: Vec<String>,
}

pub(crate) fn parse(text: &str) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut is_in_entry = false;
    for line in text.lines().map(str::trim_end) {
        match line.as_bytes() {
            [] => is_in_entry = false,
            [b'F', b':', ..] if is_in_entry => {
                let last: Option<&mut Entry> = entries.last_mut();
                last.into_iter().for_each(|entry| entry.patterns.push(line[2..].trim().into()));
            }
            [b'A'..=b'Z', b':', ..] => {}
            _ if is_in_entry => {}
            _ => {
                entries.push(Entry { title: line.trim().into(), patterns: Vec::new() });
                is_in_entry = true;
            }
        }
    }
    entries.retain(|entry| !entry.patterns.is_empty());
    entries
}

impl Entry {
    /// The directories and C files that it names, of a tree with these C files.
    pub(crate) fn paths(&self, c_files: &[String]) -> Vec<String> {
        let mut paths = Vec::new();
        // The last entry has every file.
        for pattern in self.patterns.iter().filter(|pattern| !pattern.starts_with('*')) {
            let fixed = pattern.split(['*', '?', '[']).next().unwrap_or_default();
            let from = &c_files[c_files.partition_point(|file| file.as_str() < fixed)..];
            let glob = globset::GlobBuilder::new(pattern.trim_end_matches('/'))
                .literal_separator(true)
                .build();
            let Ok(glob) = glob.map(|glob| glob.compile_matcher()) else { continue };
            let depth = pattern.trim_end_matches('/').matches('/').count();
            for file in from.iter().take_while(|file| file.starts_with(fixed)) {
                let end = file.match_indices('/').nth(depth).map_or(file.len(), |(at, _)| at);
                let is_shallow = pattern.ends_with('*') && end < file.len();
                if !is_shallow && glob.is_match(&file[..end]) {
                    paths.push(file[..end].to_owned());
                }
            }
            paths.dedup();
        }
        paths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_name_directories_files_and_one_level() {
        let text = "Preface\n\tF: *Files* and directories\n\nTHING\nM:\tSomeone\nF:\tlib/thing/\n\
                    F:\tinclude/thing.h\nF:\tfs/thing-*\nF:\tnet/*\n\nNO FILES\nS:\tOdd\n";
        let files = ["fs/other.c", "fs/thing-a.c", "lib/thing/a/b.c", "net/a.c", "net/b/c.c"];
        let entries = parse(text);
        assert_eq!((entries.len(), entries[0].title.as_str()), (1, "THING"));
        assert_eq!(
            entries[0].paths(&files.map(String::from)),
            ["lib/thing", "fs/thing-a.c", "net/a.c"]
        );
    }
}
