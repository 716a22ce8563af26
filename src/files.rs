//! The files that Wakeline writes. They are closed to other users, and take the place of no file that is not theirs.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::Path,
};

use tempfile::NamedTempFile;

use crate::error::{Error, Result};

/// From here on, only the owner may read the files that this process makes, DuckDB's among them.
pub fn keep_private() {
    #[cfg(unix)]
    rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
}

/// A kind of file that is written again and again, known by how it begins.
#[derive(Clone, Copy, Debug)]
pub struct FileKind {
    pub name: &'static str,
    pub beginnings: &'static [&'static str],
}

impl FileKind {
    /// Refuses a path that has a file of another kind. A crash can leave one empty, cut short or full of zeros.
    pub fn require_at(self, path: &Path) -> Result<()> {
        let mut start = Vec::new();
        if File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start)).is_err() {
            return Ok(());
        }
        let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start);
        let fits =
            |beginning: &&str| start.starts_with(beginning.as_bytes()) || beginning.as_bytes().starts_with(start);
        if self.beginnings.iter().any(fits) || start.iter().all(|&byte| byte == 0) {
            return Ok(());
        }
        Err(Error::usage(format!("{} is not {} of Wakeline's, so it is not replaced", path.display(), self.name))
            .remedy("name another file, or delete that one"))
    }

    /// Nobody ever reads half of it. An earlier file's permissions and group are kept, so that its readers need to be let in only once.
    pub fn write(self, path: &Path, text: &str) -> Result<()> {
        self.require_at(path)?;
        let written = draft(path, text.as_bytes()).and_then(|draft| {
            if let Ok(earlier) = fs::metadata(path) {
                #[cfg(unix)]
                // Only a member of the group may do that.
                let _ = std::os::unix::fs::fchown(&draft, None, Some(std::os::unix::fs::MetadataExt::gid(&earlier)));
                draft.as_file().set_permissions(earlier.permissions())?;
            }
            Ok(draft.persist(path)?)
        });
        written.map(drop).map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))
    }
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Whether two paths name one file, which need not exist yet.
pub fn is_same(a: &Path, b: &Path) -> bool {
    let resolved =
        |path: &Path| path.canonicalize().ok().or(Some(folder_of(path).canonicalize().ok()?.join(path.file_name()?)));
    a == b || resolved(a).is_some_and(|a| Some(a) == resolved(b))
}

/// Whether users other than its owner and its group may read it.
pub fn is_open_to_all(path: &Path) -> bool {
    cfg_select! {
        unix => fs::metadata(path).is_ok_and(|file| std::os::unix::fs::MetadataExt::mode(&file) & 0o004 != 0),
        _ => { let _ = path; false }
    }
}

fn draft(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut draft = NamedTempFile::with_prefix_in(".wakeline-", folder_of(path))?;
    draft.write_all(bytes)?;
    Ok(draft)
}
