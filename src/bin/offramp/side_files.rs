//! The files that the command reads besides captures. Like those, no output replaces them.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, bail};
use offramp::device::lock;

static NOTED: Mutex<Vec<(PathBuf, &str)>> = Mutex::new(Vec::new());

/// Gives `file` back, noted as holding `content`, such as "keys".
pub fn note<'a>(file: &'a Path, content: &'static str) -> &'a Path {
    lock(&NOTED).push((file.into(), content));
    file
}

pub fn refuse_replacing(output: &Path) -> Result<()> {
    let real = |name: &Path| name.canonicalize().ok().filter(|name| name.is_file());
    let noted = lock(&NOTED);
    match real(output).and_then(|output| noted.iter().find(|(file, _)| real(file).as_ref() == Some(&output))) {
        Some((_, content)) => bail!("cannot write {}: it is also the file of {content}", output.display()),
        None => Ok(()),
    }
}

/// What standard input has been used up for, if anything.
pub fn piped() -> Option<&'static str> {
    lock(&NOTED).iter().find(|noted| noted.0 == Path::new("-")).map(|noted| noted.1)
}
