//! The folder in which DuckDB keeps the rows that do not fit in its memory.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use tempfile::TempDir;

const PREFIX: &str = "wakeline-spill-";
const LOCK: &str = "in-use";

pub struct SpillFolder {
    /// Closed before the folder is removed.
    _lock: File,
    folder: TempDir,
}

impl SpillFolder {
    /// Also removes the folders of runs that were killed.
    pub fn new() -> io::Result<Self> {
        let entries = fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
        for path in entries.filter(|it| it.file_name().to_string_lossy().starts_with(PREFIX)).map(|it| it.path()) {
            if File::open(path.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
                // Another run may be removing it too.
                let _ = fs::remove_dir_all(path);
            }
        }
        let folder = TempDir::with_prefix(PREFIX)?;
        // It gets its name only once it is locked.
        let lock = tempfile::NamedTempFile::new_in(&folder)?;
        lock.as_file().lock()?;
        Ok(Self { _lock: lock.persist(folder.path().join(LOCK))?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}
