//! The `truespan` binary, as a user runs it.

use std::path::PathBuf;
use std::process::{Command, Output};
use std::{fs, io};

use serde_json::Value;

const WORKLOADS: [&str; 5] = ["matvec", "pad", "patch-embed", "attention", "check"];

fn command(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_truespan"));
    command.args(line.split_whitespace());
    command
}

fn empty_directory(name: &str) -> PathBuf {
    let directory = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory).unwrap();
    directory
}

/// Runs a command that must succeed, and returns what it printed and what it saved.
fn succeed(name: &str, line: &str) -> (String, Value) {
    let directory = empty_directory(name);
    let Output { status, stdout, stderr } =
        command(line).args(["--json", "result.json"]).current_dir(&directory).output().unwrap();
    let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap());
    assert_eq!((status.code(), stderr.as_str()), (Some(0), ""), "{line}\n{stdout}");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1, "a draft was left behind");
    let document: Value = serde_json::from_slice(&fs::read(directory.join("result.json")).unwrap()).unwrap();
    assert_eq!(document["format"], 1);
    (stdout, document)
}

fn assert_refused(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{command:?}: {message}");
    assert!(message.contains(cause) && !message.contains("panicked"), "{command:?}: {message}");
}

fn cases<'a>(document: &'a Value, workload: &str, verdict: &str) -> Vec<&'a Value> {
    let all = document["cases"].as_array().unwrap().iter();
    all.filter(|case| case["workload"] == workload && case["verdict"] == verdict).collect()
}

#[test]
fn selftest_runs_every_workload_and_names_what_it_left_out() {
    let (printed, document) = succeed("selftest", "selftest --max-memory 32M");
    assert_eq!(document["verdict"], "right");
    for workload in WORKLOADS {
        let right = cases(&document, workload, "right");
        assert!(!right.is_empty() && !cases(&document, workload, "skipped").is_empty(), "{workload}");
        for case in right {
            assert!(
                case["rate"].as_f64().unwrap() > 0.0 && case["scratch_bytes"].as_u64().unwrap() <= 4 << 20
            );
            assert!(printed.contains(case["name"].as_str().unwrap()));
        }
    }
    assert!(printed.contains("288000") && printed.contains("33654"), "{printed}");
}

#[test]
fn a_full_selftest_runs_every_layout_of_the_chosen_workloads() {
    let (printed, document) = succeed("full", "selftest --full --max-memory 16M --only patch-embed,check");
    assert_eq!(WORKLOADS.map(|workload| cases(&document, workload, "right").len()), [0, 0, 4, 0, 3]);
    assert_eq!(printed.matches("120 of 120 images").count(), 4, "{printed}");
}

#[test]
fn devices_accounts_for_every_back_end() {
    let (printed, document) = succeed("devices", "devices");
    assert_eq!(document["devices"][0]["name"], "cpu");
    let is_absent = document["absent"][0]["reason"].as_str().is_some_and(|reason| printed.contains(reason));
    assert_ne!(document["devices"][1]["name"] == "cuda:0", is_absent, "{printed}");
}

#[test]
fn explain_plans_tensors_larger_than_memory() {
    for (arguments, call) in [
        (
            "attention --shape 1,56,33654,128 --dtype bf16 --causal",
            "attention(bf16[1, 56, 33654, 128], bf16[",
        ),
        ("matmul --shape 1234700,288000", "matmul(f32[1234700, 288000], f32[288000, 1])"),
        ("linear --shape 109000,5376 --shape 21504,5376 --shape 21504", "linear(f32[109000, 5376], "),
        (
            "conv --shape 1,128,49,480,864 --shape 128,128,3,3,3 --padding 1",
            "conv(f32[1, 128, 49, 480, 864], ",
        ),
        ("pad --shape 1099511627776,3 --dtype u8 --widths 0,0,0,13", "pad(u8[1099511627776, 3])"),
        ("copy --shape 1099511627776 --to f16", "copy(f32[1099511627776])"),
        ("check --shape 1099511627776", "check(f32[1099511627776])"),
    ] {
        let (printed, document) = succeed("explain", &format!("explain {arguments} --device cpu"));
        assert!(
            printed.starts_with(call) && printed.contains(document["kernel"].as_str().unwrap()),
            "{printed}"
        );
        assert!(document["scratch_bytes"].as_u64().unwrap() < 256_000_000);
    }
}

#[test]
fn explain_obeys_limits() {
    let (_, document) = succeed("limits", "explain copy --shape 1024,1024 --window 1M --device cpu");
    assert_eq!((&document["launches"], &document["window_bytes"]), (&4.into(), &(1 << 20).into()));
}

#[test]
fn bad_arguments_are_refused_with_their_cause() {
    for (line, cause) in [
        ("", "Usage"),
        ("selftest --only gemm", "patch-embed"),
        ("selftest --max-memory lots", "12G"),
        ("selftest --max-memory 1K", "--max-memory"),
        ("selftest --device tpu", "unknown device"),
        ("selftest --device cuda:99", "cuda:99"),
        ("selftest --json no/such/directory/result.json", "cannot write"),
        ("devices --json .", "cannot write"),
        ("explain matmul --shape 2,3 --shape 4,5", "3 and 4"),
        ("explain linear --shape 2,3", "--shape"),
        ("explain copy --shape 2,-3", "whole numbers"),
        ("explain copy --shape 4294967296,4294967296", "overflow"),
        ("explain copy --shape 8 --dtype f8", "unknown dtype"),
        ("explain copy --shape 8 --window 1", "window"),
        ("explain pad --shape 8 --widths 1,2,3", "pairs"),
    ] {
        assert_refused(&mut command(line), cause);
    }
    for variable in ["TRUESPAN_THREADS", "TRUESPAN_CPU_ISA"] {
        assert_refused(command("selftest --device cpu").env(variable, "0"), variable);
    }
}

#[test]
fn a_refused_command_leaves_an_earlier_result_alone() {
    let file = empty_directory("earlier").join("result.json");
    fs::write(&file, "earlier").unwrap();
    assert_refused(command("explain linear --shape 2,3 --json").arg(&file), "--shape");
    assert_eq!(fs::read_to_string(file).unwrap(), "earlier");
}

#[test]
fn a_closed_pipe_is_no_fault() {
    for line in ["--help", "devices", "explain check --shape 4", "selftest --max-memory 16M --only pad"] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let output = command(line).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]), "{line}");
    }
}
