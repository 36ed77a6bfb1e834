//! The checker refuses a good launch once anything about it, or about its request, is made wrong.

use truespan_core::plan::{Launch, Place, Window, check};
use truespan_core::{Demand, ErrorKind};

use crate::dice::for_all;
use crate::plans::workable;
use crate::scenario::Scenario;

/// `tamper` gets a good launch, another of the same plan and their scenario. It returns none
/// where it does not apply.
fn refuses(tamper: impl Fn(&mut Launch, &Launch, &mut Scenario) -> Option<()>) {
    for_all(600, 15, |dice| {
        let bits = dice.pick(&[10, 10, 40]);
        let mut scenario = Scenario::new(dice, bits);
        let launches = workable(&mut scenario).launches;
        let (mut launch, other) = (dice.pick(&launches), dice.pick(&launches));
        let applies = tamper(&mut launch, &other, &mut scenario).is_some();
        if applies {
            let verdict = check(&scenario.request(), &launch).map_err(|fault| fault.kind());
            assert_eq!(verdict, Err(ErrorKind::Internal), "{launch:?} of {scenario:?}");
        }
        applies
    });
}

fn when(holds: bool) -> Option<()> {
    holds.then_some(())
}

/// The first window of more than one element that lies in its operand, and that operand.
fn in_place(launch: &Launch) -> Option<(usize, &Window)> {
    let mut windows = launch.windows.iter().enumerate();
    windows.find(|(_, window)| window.place() != Place::Scratch && window.span() > window.dtype().size())
}

macro_rules! tamperings {
    ($($name:ident: |$launch:pat_param, $other:pat_param, $scenario:pat_param| $tamper:block)+) => {$(
        #[test]
        fn $name() {
            refuses(|$launch, $other, $scenario| {
                $tamper;
                Some(())
            });
        }
    )+};
}

tamperings! {
    a_moved_piece: |launch, _, _| { launch.piece.start[0] += 1 }
    a_grown_piece: |launch, _, _| { launch.piece.extents[0] += 1 }
    an_empty_piece: |launch, _, _| { launch.piece.extents[0] = 0 }
    too_few_groups: |launch, _, _| { launch.groups -= 1 }
    a_mismarked_start: |launch, _, _| { launch.resumes ^= true }
    a_mismarked_end: |launch, _, _| { launch.finishes ^= true }
    a_lost_carry: |launch, _, _| { launch.carry.take()? }
    a_lost_workspace: |launch, _, _| { launch.workspace.take()? }
    a_lost_window: |launch, _, _| { launch.windows.pop()? }
    another_operands_window: |launch, _, _| {
        when(launch.windows.len() > 1 && launch.windows[0].place() != Place::Scratch)?;
        launch.windows.swap(0, 1)
    }
    another_pieces_window: |launch, other, _| {
        when(launch.windows[0].dims().iter().zip(other.windows[0].dims()).any(|(a, b)| a.start != b.start))?;
        launch.windows[0] = other.windows[0].clone()
    }
    a_workspace_over_a_staged_window: |launch, _, _| {
        launch.workspace = Some(launch.windows.iter().find(|window| window.place() == Place::Scratch)?.clone())
    }
    a_window_past_the_limit: |launch, _, scenario| {
        scenario.limits.window = launch.windows.iter().map(Window::span).max()? - 1
    }
    a_grid_past_the_limit: |launch, _, scenario| { scenario.limits.grid = launch.groups - 1 }
    scratch_past_the_limit: |launch, _, scenario| {
        scenario.limits.scratch = launch.scratch_bytes().checked_sub(1)?
    }
    work_past_the_limit: |launch, _, scenario| {
        scenario.limits.work = launch.piece.extents.iter().product::<u64>() - 1
    }
    an_extent_past_the_kernels: |launch, _, scenario| {
        scenario.kernel.spec.axes[0].most = launch.piece.extents[0] - 1
    }
    a_cut_off_the_granule: |launch, _, scenario| {
        when(launch.piece.start[0] > 0)?;
        scenario.kernel.spec.axes[0].granule = launch.piece.start[0] + 1
    }
    a_window_past_its_storage: |launch, _, scenario| {
        let (index, window) = in_place(launch)?;
        scenario.placements[index].bytes = window.bytes().end - 1
    }
    a_window_across_two_buffers: |launch, _, scenario| {
        let (index, window) = in_place(launch)?;
        scenario.placements[index].segment_bytes = window.bytes().end - window.dtype().size()
    }
    a_misaligned_window: |launch, _, scenario| {
        let (index, window) = in_place(launch)?;
        let unit_dim = window.dims().iter().position(|dim| dim.stride == 1)?;
        scenario.kernel.spec.demands[index] = Some(Demand { unit_dim, alignment: 2 });
        scenario.placements[index].base = window.first() + 1
    }
    a_window_at_the_wrong_address: |launch, _, scenario| {
        scenario.problem.operands[in_place(launch)?.0].offset += 1
    }
    a_window_with_the_wrong_stride: |launch, _, scenario| {
        let (index, window) = in_place(launch)?;
        scenario.problem.operands[index].dims[window.dims().iter().position(|dim| dim.extent > 1)?].stride += 1
    }
}
