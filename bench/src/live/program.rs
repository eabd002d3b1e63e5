//! A program that runs until it is interrupted.

use std::ffi::OsStr;
use std::io::{Read, Seek};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::Result;

/// None of them says in the same way that it is ready.
const START_TIME: Duration = Duration::from_millis(1200);

pub struct Program {
    child: Child,
    messages: std::fs::File,
}

impl Program {
    /// `None`, with a note, if it is missing or ends at once.
    pub fn start(name: impl AsRef<OsStr>, arguments: &[&str], pipes_output: bool) -> Result<Option<Program>> {
        let (messages, mut command) = (tempfile::tempfile()?, Command::new(&name));
        let output = if pipes_output { Stdio::piped() } else { messages.try_clone()?.into() };
        let Ok(child) =
            command.args(arguments).stdin(Stdio::piped()).stdout(output).stderr(messages.try_clone()?).spawn()
        else {
            eprintln!("{} is not installed", name.as_ref().display());
            return Ok(None);
        };
        let mut program = Program { child, messages };
        std::thread::sleep(START_TIME);
        if program.child.try_wait()?.is_some() {
            eprintln!("{command:?} has ended: {}", program.messages()?);
            return Ok(None);
        }
        Ok(Some(program))
    }

    pub fn output(&mut self) -> ChildStdout {
        self.child.stdout.take().expect("it is piped")
    }

    /// The CPU time of all its threads so far.
    pub fn cpu_time(&self) -> Duration {
        // SAFETY: zeros make a valid time, and the process is our child.
        let time = unsafe {
            let (mut clock, mut time) = (0, std::mem::zeroed());
            libc::clock_getcpuclockid(self.child.id() as i32, &raw mut clock);
            libc::clock_gettime(clock, &raw mut time);
            time
        };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    pub fn resident_megabytes(&self) -> Result<f64> {
        let pages = std::fs::read_to_string(format!("/proc/{}/statm", self.child.id()))?;
        // SAFETY: it only asks.
        Ok(pages.split(' ').nth(1).unwrap_or_default().parse::<f64>()?
            * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as f64
            / 1e6)
    }

    /// Interrupts it, and gives what it wrote.
    pub fn finish(mut self) -> Result<String> {
        // SAFETY: the process is our child, and has not been waited for.
        unsafe { libc::kill(self.child.id() as i32, libc::SIGINT) };
        self.child.wait()?;
        self.messages()
    }

    fn messages(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        self.messages.rewind().and_then(|()| self.messages.read_to_end(&mut bytes))?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The number that follows the last `name` in `text`.
pub fn number_after(text: &str, name: &str) -> Option<u64> {
    text.rsplit_once(name)?.1.split_whitespace().next()?.parse().ok()
}
