//! Streamed plans, run on a memory whose every element is a label that says where it came from.

use std::collections::HashMap;
use std::sync::Mutex;

use truespan_core::plan::{Launch, Relay, Residence, Route, Shipment, Window};
use truespan_core::problem::{Operand, Problem};
use truespan_core::{
    Allocator, Backend, Bindings, Block, Context, DeviceInfo, Kernel, KernelSpec, Limits, Result, Storage,
    Stream, Tiling,
};

use crate::dice::{Dice, for_all, points};
use crate::plans::raise;
use crate::scenario::Scenario;
use crate::staging::offset;

/// A storage is known by its size: an operand's index, or this.
const SCRATCH: u64 = 9;
const MOST_LAUNCHES: u64 = 300;

/// An operand's index, and the offset in it of one element.
type Label = (usize, i64);

struct Machine<'a> {
    scenario: &'a Scenario,
    /// By storage and byte.
    memory: Mutex<HashMap<(u64, i64), Label>>,
}

/// The scenario's kernel, or with a spec of its own, a staging copy.
struct Labeller<'a> {
    machine: &'a Machine<'a>,
    copy: Option<KernelSpec>,
}

fn positions(window: &Window) -> Vec<Vec<u64>> {
    points(&window.dims().iter().map(|dim| dim.extent).collect::<Vec<_>>())
}

fn all_offsets(operand: &Operand) -> Vec<i64> {
    let shape: Vec<u64> = operand.dims.iter().map(|dim| dim.extent).collect();
    points(&shape).into_iter().map(|point| offset(operand, point.into_iter())).collect()
}

impl Kernel for Labeller<'_> {
    fn spec(&self) -> &KernelSpec {
        self.copy.as_ref().unwrap_or(&self.machine.scenario.kernel.spec)
    }

    fn workspace(&self, extents: &[u64]) -> u64 {
        if self.copy.is_some() { 0 } else { self.machine.scenario.kernel.workspace(extents) }
    }

    fn launch(&self, launch: &Launch, bindings: &Bindings<'_>, _: &Context<'_>) -> Result<()> {
        let (scenario, mut memory) = (self.machine.scenario, self.machine.memory.lock().unwrap());
        let cell = |window: &Window, point: &[u64]| {
            let steps: i64 = point.iter().zip(window.dims()).map(|(&at, dim)| at as i64 * dim.stride).sum();
            (
                bindings.storage(window.place()).bytes(),
                window.first() as i64 + steps * window.dtype().size() as i64,
            )
        };
        if self.copy.is_some() {
            for point in positions(&launch.windows[0]) {
                let label = memory[&cell(&launch.windows[1], &point)];
                memory.insert(cell(&launch.windows[0], &point), label);
            }
            return Ok(());
        }
        if let Some(carry) = &launch.carry {
            // Its last dim is the bytes of one state.
            for point in positions(carry).into_iter().filter(|point| point.last() == Some(&0)) {
                let logical = point.iter().zip(carry.dims()).map(|(at, dim)| dim.start + at);
                let owner = logical.fold(0i64, |sum, at| sum.wrapping_mul(1021).wrapping_add(at as i64));
                let earlier = memory.insert(cell(carry, &point), (SCRATCH as usize, owner));
                assert!(
                    !launch.resumes || earlier == Some((SCRATCH as usize, owner)),
                    "{launch:?}: {scenario:?}"
                );
            }
        }
        let output_is_state = launch.carry.is_none();
        for (index, window) in launch.windows.iter().enumerate().rev() {
            for point in positions(window) {
                let logical = point.iter().zip(window.dims()).map(|(at, dim)| dim.start + at);
                let label = (index, offset(&scenario.problem.operands[index], logical));
                if index > 0 || (output_is_state && launch.resumes) {
                    assert_eq!(memory.get(&cell(window, &point)), Some(&label), "{launch:?}: {scenario:?}");
                } else if output_is_state || launch.finishes {
                    memory.insert(cell(window, &point), label);
                }
            }
        }
        Ok(())
    }
}

impl Backend for Machine<'_> {
    fn select<'a>(&'a self, problem: &'a Problem, _: &Limits) -> Result<Box<dyn Kernel + 'a>> {
        let is_staging = !std::ptr::eq(problem, &self.scenario.problem);
        let copy =
            is_staging.then(|| KernelSpec::new("copy", problem.axes.iter().map(|_| Tiling::tiles(64))));
        Ok(Box::new(Labeller { machine: self, copy }))
    }

    fn info(&self) -> DeviceInfo {
        unreachable!("a relay only selects")
    }

    fn limits(&self) -> Limits {
        unreachable!("a relay only selects")
    }

    fn free_memory(&self) -> u64 {
        unreachable!("a relay only selects")
    }

    fn allocator(&self) -> &dyn Allocator {
        unreachable!("a relay only selects")
    }

    fn upload(&self, _: &[u8], _: &Block, _: u64, _: Context<'_>) -> Result<()> {
        unreachable!("a relay only selects")
    }

    fn download(&self, _: &Block, _: u64, _: &mut [u8], _: Context<'_>) -> Result<()> {
        unreachable!("a relay only selects")
    }

    fn order(&self, _: Stream, _: Stream) -> Result<()> {
        unreachable!("a relay only selects")
    }

    fn synchronize(&self, _: Context<'_>) -> Result<()> {
        unreachable!("a relay only selects")
    }
}

/// Each element of a shipment: its cell in the slot, and the label of its place on the host.
fn cargo(problem: &Problem, shipment: &Shipment) -> Vec<((u64, i64), Label)> {
    let &Shipment { operand, is_output, bytes, ref route } = shipment;
    let size = problem.operands[operand].dtype.size() as i64;
    let pairs: Vec<[i64; 2]> = match route {
        Route::Direct(first) => (0..bytes as i64 / size).map(|at| [at, *first as i64 / size + at]).collect(),
        Route::Mirrored(copies) => {
            let sides = if is_output { [1, 0] } else { [0, 1] };
            let each = copies.iter().map(|copy| sides.map(|side| all_offsets(&copy.operands[side])));
            each.flat_map(|[slot, host]| slot.into_iter().zip(host).map(<[i64; 2]>::from)).collect()
        }
    };
    assert!(pairs.iter().all(|pair| pair[0] * size < bytes as i64));
    pairs.into_iter().map(|[slot, host]| ((operand as u64, slot * size), (operand, host))).collect()
}

impl Machine<'_> {
    /// Every launch must find its inputs, and every element of the output must reach its place once.
    fn run(&self, relay: &Relay<'_>, residences: &[Residence]) {
        let (problem, context) = (&self.scenario.problem, &Context::default());
        let is_resident = |index: usize| matches!(residences[index], Residence::Device(_));
        let cells = |index: usize| {
            let size = problem.operands[index].dtype.size() as i64;
            all_offsets(&problem.operands[index])
                .into_iter()
                .map(move |at| ((index as u64, at * size), (index, at)))
        };
        self.memory
            .lock()
            .unwrap()
            .extend((1..residences.len()).filter(|&index| is_resident(index)).flat_map(cells));
        let storages: Vec<Storage> = (0..residences.len() as u64).map(Storage::unbacked).collect();
        let operands: Vec<&Storage> = storages.iter().collect();
        let bindings = Bindings { operands: &operands, scratch: &Storage::unbacked(SCRATCH) };
        let take = |(cell, label): ((u64, i64), Label)| {
            assert_eq!(self.memory.lock().unwrap().remove(&cell), Some(label), "{:?}", self.scenario);
            label.1
        };
        let mut written = Vec::new();
        let outcome = relay.for_each_leg(context, &mut |leg| {
            self.memory.lock().unwrap().extend(leg.sends.iter().flat_map(|sent| cargo(problem, sent)));
            relay.launch(&leg, &bindings, context)?;
            written.extend(leg.fetches.iter().flat_map(|fetched| cargo(problem, fetched)).map(take));
            Ok(())
        });
        outcome.unwrap();
        if is_resident(0) {
            written.extend(cells(0).map(take));
        }
        let mut expected = all_offsets(&problem.operands[0]);
        expected.sort_unstable();
        written.sort_unstable();
        assert_eq!(written, expected, "{:?}", self.scenario);
    }
}

/// Returns whether the plan was cut, and short enough to run.
fn judge(dice: &mut Dice, scenario: Scenario) -> bool {
    let lies =
        |&placement| if dice.one_in(4) { Residence::Device(placement) } else { Residence::Host(placement) };
    let residences: Vec<Residence> = scenario.placements.iter().map(lies).collect();
    let machine = Machine { scenario: &scenario, memory: Mutex::default() };
    let mut limits = Limits { scratch: dice.size(14), ..scenario.limits };
    for _ in 0..=6 {
        match Relay::new(
            &machine,
            &scenario.problem,
            &residences,
            limits,
            limits.scratch,
            &Context::default(),
        ) {
            Err(refusal) => assert!(raise(&mut limits, &refusal), "{refusal} under {limits:?}: {scenario:?}"),
            Ok(relay) => {
                let summary = relay.summary();
                assert!(
                    summary.scratch_bytes <= limits.scratch,
                    "{summary:?} under {limits:?}: {scenario:?}"
                );
                if summary.launches <= MOST_LAUNCHES {
                    machine.run(&relay, &residences);
                }
                return (2..=MOST_LAUNCHES).contains(&summary.launches);
            }
        }
    }
    panic!("each limit was raised as asked, and the plan is still refused: {scenario:?}");
}

#[test]
fn streamed_launches_find_their_operands_within_the_budget() {
    for_all(3000, 1000, |dice| {
        let scenario = Scenario::new(dice, 9);
        judge(dice, scenario)
    });
}

/// A tile that reads both ends of a dim is parted, at another place for each tap.
#[test]
fn sums_resume_across_a_wrap() {
    for_all(300, 100, |dice| {
        let scenario = Scenario::wrapped_conv(dice);
        judge(dice, scenario)
    });
}
