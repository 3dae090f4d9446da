//! Keeps the manual whole: its links lead somewhere, and its code is compiled.

use std::fs;
use std::path::{Path, PathBuf};

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn pages() -> Vec<PathBuf> {
    let files = fs::read_dir("docs").unwrap().map(|it| it.unwrap().path());
    let pages = files.filter(|path| path.extension().is_some_and(|it| it == "md"));
    pages.collect()
}

#[test]
fn every_page_is_in_the_readme_and_its_code_is_a_doctest() {
    let roots = [
        "src/manual.rs",
        "crates/join/src/lib.rs",
        "crates/schedule/src/lib.rs",
    ];
    let (readme, doctests) = (read("README.md"), roots.map(read).concat());
    for page in pages() {
        let path = page.to_str().unwrap();
        assert!(readme.contains(&format!("]({path})")), "{path}");
        let is_compiled = doctests.contains(path) || !read(path).contains("```rust");
        assert!(is_compiled, "add {path} to src/manual.rs");
    }
}

#[test]
fn links_lead_to_files_and_headings() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        let words = words.replace(|c: char| c.is_ascii_punctuation() && !"-_".contains(c), "");
        words.replace(' ', "-")
    };
    let mut broken = Vec::new();
    for page in pages().into_iter().chain(["README.md".into()]) {
        let text = read(&page);
        let prose = String::from_iter(text.split("```").step_by(2));
        let links = prose
            .split("](")
            .skip(1)
            .flat_map(|it| it.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                file => page.with_file_name(file),
            };
            let is_wanted = |line: &str| line.starts_with('#') && anchor(line) == wanted;
            if !target.exists() || !(wanted.is_empty() || read(&target).lines().any(is_wanted)) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
