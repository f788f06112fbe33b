//! Whom a run gives way to.

use std::fs;

use crate::user::{Process, User};

#[test]
fn jobs_stay_in_the_users_session_and_so_weigh_what_any_command_would() {
    let user = User::new();
    let _run = user.start(&[":::", "echo $$ > job; exec sleep 100"]);
    assert_eq!(user.await_process("job").session(), Process(std::process::id() as i32).session());
}

#[test]
#[ignore = "needs a kernel with autogroups"]
fn nice_jobs_give_way_to_other_sessions_too() {
    let own = || fs::read_to_string("/proc/self/autogroup").unwrap();
    let before = own();
    let arguments = ["--nice", "19", "--copies", "2", ":::", "cat /proc/self/autogroup; nice"];
    let output = User::new().run(&arguments).exits(0).output;
    let lines = Vec::from_iter(output.lines());
    assert!(lines[0].ends_with(" nice 19") && lines[1] == "19", "{output}");
    assert_eq!(lines[..2], lines[2..]);
    assert_eq!(own(), before);
}
