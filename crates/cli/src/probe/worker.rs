//! The Python process in which a framework runs, so that nothing it does can stop the probe.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

macro_rules! modules {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../../worker/", $name, ".py")))),+] };
}

/// In the order in which they import each other.
const MODULES: [(&str, &str); 8] =
    modules!["dialect", "for_numpy", "for_cupy", "for_jax", "for_mlx", "for_torch", "for_truespan", "serve"];
/// It drops the working folder from the path, where a checkout of the framework would hide the one installed.
const BOOTSTRAP: &str = "import json, sys, types
sys.path[:] = filter(None, sys.path)
for name, source in json.loads(input()):
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, 'exec'), vars(module))
module.main()";
/// Opens each answer, among whatever else the interpreter prints.
const MARK: &str = "\u{1e}answer ";
const POLL: Duration = Duration::from_millis(10);
/// What a framework may add to itself as it loads kernels and starts threads.
const GROWTH: u64 = 256 << 20;
const LAST_WORDS_BYTES: usize = 1000;

/// Why a request got no answer.
#[derive(Clone, Debug)]
pub enum Mishap {
    /// The framework raised this exception.
    Raised(String),
    Crashed(String),
    /// It was killed for passing this limit.
    Overgrown(u64),
    Hung(Duration),
    Interrupted,
}

impl fmt::Display for Mishap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Raised(cause) | Self::Crashed(cause) => f.write_str(cause),
            Self::Overgrown(limit) => {
                write!(f, "it was killed for taking more than {} of memory", crate::units::bytes(*limit))
            }
            Self::Hung(patience) => write!(f, "no answer in {} s", patience.as_secs_f64()),
            Self::Interrupted => f.write_str("it was stopped"),
        }
    }
}

pub struct Worker {
    child: Child,
    /// The process that runs Python: the child, or the child of a wrapper script.
    interpreter: u32,
    requests: Sender<Value>,
    answers: Receiver<String>,
    /// The end of what it has written to its standard error, and the thread that reads that.
    last_words: (Arc<Mutex<Vec<u8>>>, JoinHandle<()>),
    interrupted: Arc<AtomicBool>,
    /// It is killed once it holds this many bytes more than the second.
    memory: (u64, u64),
}

impl Worker {
    pub fn start(python: &Path, interrupted: Arc<AtomicBool>) -> std::io::Result<Self> {
        let mut command = Command::new(python);
        // In a group of its own, Ctrl-C does not reach it.
        command.args(["-c", BOOTSTRAP]).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::piped()).spawn()?;
        let (Some(mut input), Some(output), Some(mut errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(std::io::ErrorKind::BrokenPipe.into());
        };
        let ((requests, unsent), (arrived, answers)) = (channel::<Value>(), channel());
        // A worker that has stopped reading must not block the probe.
        thread::spawn(move || {
            [json!(MODULES)]
                .into_iter()
                .chain(unsent)
                .try_for_each(|request| input.write_all(format!("{request}\n").as_bytes()))
        });
        thread::spawn(move || {
            let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            let mut answers =
                lines.filter_map(|line| Some(String::from_utf8_lossy(&line).split_once(MARK)?.1.to_owned()));
            answers.try_for_each(|answer| arrived.send(answer))
        });
        let words = Arc::new(Mutex::new(Vec::new()));
        let kept = Arc::clone(&words);
        let listener = thread::spawn(move || {
            let mut block = [0; 4096];
            while let Ok(count @ 1..) = errors.read(&mut block) {
                let mut words = kept.lock().unwrap_or_else(PoisonError::into_inner);
                words.extend(&block[..count]);
                let surplus = words.len().saturating_sub(LAST_WORDS_BYTES);
                words.drain(..surplus);
            }
        });
        Ok(Self {
            interpreter: child.id(),
            child,
            requests,
            answers,
            last_words: (words, listener),
            interrupted,
            memory: (u64::MAX, 0),
        })
    }

    /// Watches the memory of this process from now on, less what the framework itself takes.
    pub fn watch(&mut self, interpreter: u32) {
        (self.interpreter, self.memory.1) = (interpreter, resident_bytes(interpreter).unwrap_or(0) + GROWTH);
    }

    pub fn limit_memory(&mut self, bytes: u64) {
        self.memory.0 = bytes;
    }

    /// Calls a method of the worker's `Session`.
    pub fn ask(&mut self, method: &str, arguments: Value, patience: Duration) -> Result<Value, Mishap> {
        self.last_words.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
        // If it has gone, the wait below finds out.
        let _ = self.requests.send(json!([method, arguments]));
        let began = Instant::now();
        loop {
            match self.answers.recv_timeout(POLL) {
                Ok(line) => {
                    let mut answer: Value = serde_json::from_str(&line)
                        .map_err(|_| Mishap::Crashed("its answer was garbled".into()))?;
                    return match answer["raised"].as_str() {
                        Some(exception) => Err(Mishap::Raised(exception.into())),
                        None => Ok(answer["value"].take()),
                    };
                }
                Err(RecvTimeoutError::Disconnected) => return Err(self.obituary()),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if self.interrupted.load(Ordering::Relaxed) {
                return Err(Mishap::Interrupted);
            }
            if self.child.try_wait().is_ok_and(|status| status.is_some()) {
                return Err(self.obituary());
            }
            if resident_bytes(self.interpreter)
                .is_some_and(|held| held.saturating_sub(self.memory.1) > self.memory.0)
            {
                return Err(Mishap::Overgrown(self.memory.0));
            }
            if began.elapsed() > patience {
                return Err(Mishap::Hung(patience));
            }
        }
    }

    fn obituary(&mut self) -> Mishap {
        let began = Instant::now();
        let has_ended = |worker: &mut Self| {
            worker.last_words.1.is_finished() && !matches!(worker.child.try_wait(), Ok(None))
        };
        while !has_ended(self) && began.elapsed() < Duration::from_secs(5) {
            thread::sleep(POLL);
        }
        let status =
            self.child.try_wait().ok().flatten().map_or("no status".into(), |status| status.to_string());
        let words = self.last_words.0.lock().unwrap_or_else(PoisonError::into_inner);
        Mishap::Crashed(
            format!("the process ended with {status}\n{}", String::from_utf8_lossy(&words)).trim().into(),
        )
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // The interpreter may be the child of a wrapper script, so its whole group goes.
        if let Some(group) = i32::try_from(self.child.id()).ok().and_then(rustix::process::Pid::from_raw) {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
        let _ = self.child.wait();
    }
}

fn resident_bytes(process: u32) -> Option<u64> {
    let kilobytes = if cfg!(target_os = "linux") {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse::<u64>()
    } else {
        let listed = Command::new("ps").args(["-o", "rss=", "-p", &process.to_string()]).output().ok()?;
        String::from_utf8_lossy(&listed.stdout).trim().parse()
    };
    kilobytes.ok().map(|kilobytes| kilobytes << 10)
}
