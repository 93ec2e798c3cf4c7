//! Writes files that may be run the next moment.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

pub fn write(path: &Path, content: &mut dyn Read, mode: u32) -> io::Result<()> {
    let mut file = File::create(path)?;
    io::copy(content, &mut file)?;
    file.set_permissions(fs::Permissions::from_mode(mode))?;
    if mode & 0o111 != 0 {
        close_everywhere(file, path);
    }
    Ok(())
}

/// A child that another thread is starting holds the file open until its `exec`, and until then running
/// it fails with "Text file busy". That child holds the lock too, so its release shows that it has let go.
fn close_everywhere(file: File, path: &Path) {
    // A file system without locks only keeps the race.
    if file.lock().is_ok() {
        drop(file);
        let _ = File::open(path).and_then(|again| again.lock_shared());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;
    use std::time::Duration;

    #[test]
    fn a_program_can_be_run_although_a_copy_of_its_descriptor_lingered() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run");
        let mut file = File::create(&path).unwrap();
        file.write_all(b"#!/bin/sh\nexit 7\n").unwrap();
        file.set_permissions(fs::Permissions::from_mode(0o755)).unwrap();
        let inherited = file.try_clone().unwrap();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(200));
            drop(inherited);
        });

        close_everywhere(file, &path);
        assert_eq!(std::process::Command::new(&path).status().unwrap().code(), Some(7));
    }
}
