//! Has `nproc` print a job's width, where it would print the threads of one process.
//!
//! GNU's `nproc` obeys `OMP_NUM_THREADS`, which is 1 for a job of ranks or worker processes. So
//! `mpirun -n $(nproc)` would start one rank. Such a job gets a folder at the front of its `PATH`,
//! with a script that gives the real `nproc` the width.

use std::env;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::formats::batch::variables::{NPROC, NPROC_ANSWER, OPENMP};
use crate::formats::batch::{Command, Quoting};
use crate::linux::machine::find_program;
use crate::linux::process::Pid;

/// The script is kept beside `log`. Where it cannot be, the job keeps the real `nproc`.
pub fn correct(command: &mut Command, log: &Path) {
    if command.environment.iter().all(|(name, _)| name != NPROC_ANSWER) {
        return;
    }
    let Some(search_path) = command.variable("PATH") else { return };
    let (folder, others) = (log.with_file_name("bin"), || env::split_paths(&search_path));
    let write = || {
        let real = find_program(NPROC.as_ref(), others().filter(|entry| entry.is_absolute()));
        real.is_some_and(|real| write_script(&folder, &real).is_ok())
    };
    if (folder.join(NPROC).exists() || write())
        && let Ok(search_path) = env::join_paths([folder.clone()].into_iter().chain(others()))
    {
        command.environment.push(("PATH".into(), search_path));
    }
}

fn write_script(folder: &Path, real: &Path) -> io::Result<()> {
    let mut script = format!("#!/bin/sh\n{OPENMP}=${NPROC_ANSWER} exec ").into_bytes();
    Quoting::Bare.write(real.as_os_str().as_bytes(), &mut script);
    script.extend(b" \"$@\"\n");
    fs::create_dir_all(folder)?;
    // Other nodes' agents may share the folder, and their jobs must never find half a script.
    let node = rustix::system::uname();
    let draft = folder.join(format!(".{}-{}", node.nodename().to_string_lossy(), Pid::this()));
    fs::write(&draft, script)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o755))?;
    fs::rename(draft, folder.join(NPROC))
}
