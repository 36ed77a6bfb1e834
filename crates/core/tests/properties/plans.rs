//! What every plan must be, by arithmetic that is neither the cutter's nor the checker's.

use truespan_core::plan::{Launch, Piece, Place, Placement, Window, WindowDim, check};
use truespan_core::problem::{Dim, Role, View, map};
use truespan_core::{DType, Error, ErrorKind, Index, KernelSpec, Layout, Limits, Tiling};

use crate::dice::for_all;
use crate::scenario::{FakeKernel, Launches, Scenario};

/// Raises the limit that each refusal names to the value that it names, until the plan works.
pub fn workable(scenario: &mut Scenario) -> Launches {
    for _ in 0..=5 {
        match scenario.plan() {
            Ok(launches) => return launches,
            Err(refusal) => assert!(raise(&mut scenario.limits, &refusal), "{refusal}: {scenario:?}"),
        }
    }
    panic!("each limit was raised as asked, and the plan is still refused: {scenario:?}");
}

/// Returns whether that is more than the limit was.
pub fn raise(limits: &mut Limits, refusal: &Error) -> bool {
    assert_eq!(refusal.kind(), ErrorKind::Limits, "{refusal}");
    let message = refusal.to_string();
    let asked: u64 = message.rsplit(' ').find_map(|word| word.parse().ok()).unwrap();
    let limit = match message.split(' ').nth(1).unwrap() {
        "window" => &mut limits.window,
        "buffer" => &mut limits.buffer,
        "grid" => &mut limits.grid,
        "scratch" => &mut limits.scratch,
        "work" => &mut limits.work,
        other => panic!("no limit is called {other}"),
    };
    std::mem::replace(limit, asked) < asked
}

/// Holds a plan to every rule. Returns whether it was cut, and short enough to judge whole.
fn judge(scenario: &mut Scenario) -> bool {
    let Launches { launches, complete } = workable(scenario);
    for launch in &launches {
        check(&scenario.request(), launch).unwrap_or_else(|fault| panic!("{fault}: {scenario:?}"));
        piece_fits(scenario, launch);
        windows_fit(scenario, launch);
    }
    pieces_tile_in_order(scenario, &launches, complete);
    carried_state_survives(scenario, &launches);
    complete && launches.len() > 1
}

#[test]
fn small_plans_keep_every_rule() {
    for_all(3000, 1000, |dice| judge(&mut Scenario::new(dice, 12)));
}

#[test]
fn plans_around_2e32_keep_every_rule() {
    for_all(1500, 300, |dice| judge(&mut Scenario::new(dice, 36)));
}

#[test]
fn plans_up_to_2e60_keep_every_rule() {
    for_all(1500, 300, |dice| judge(&mut Scenario::new(dice, 59)));
}

#[test]
fn the_least_limits_that_refusals_name_work() {
    for_all(3000, 1000, |dice| {
        let bits = dice.pick(&[6, 6, 6, 9, 59]);
        let mut scenario = Scenario::new(dice, bits);
        let Limits { window, buffer, grid, scratch, work } = &mut scenario.limits;
        [window, buffer, grid, scratch, work]
            .into_iter()
            .filter(|_| dice.one_in(2))
            .for_each(|limit| *limit = 0);
        judge(&mut scenario)
    });
}

#[test]
fn a_problem_that_fits_is_one_launch() {
    for_all(1000, 1000, |dice| {
        let mut scenario = Scenario { limits: Limits::NONE, ..Scenario::new(dice, 59) };
        scenario.placements.iter_mut().for_each(|placement| placement.segment_bytes = u64::MAX);
        scenario.kernel.spec.axes.iter_mut().for_each(|tiling| tiling.most = u64::MAX);
        scenario.kernel.spec.demands.clear();
        assert_eq!(scenario.plan().unwrap().launches.len(), 1, "{scenario:?}");
        true
    });
}

fn volume(extents: impl IntoIterator<Item = u64>) -> u128 {
    extents.into_iter().map(u128::from).product()
}

fn piece_fits(Scenario { problem, kernel, limits, .. }: &Scenario, launch: &Launch) {
    let (piece, spec) = (&launch.piece, &kernel.spec);
    for (at, (axis, tiling)) in problem.axes.iter().zip(&spec.axes).enumerate() {
        let range = piece.range(at);
        assert!(range.start < range.end && range.end <= axis.extent && piece.extents[at] <= tiling.most);
        assert!(
            range.start % tiling.granule == 0
                && (range.end % tiling.granule == 0 || range.end == axis.extent)
        );
    }
    let tiles =
        volume(piece.extents.iter().zip(&spec.axes).map(|(extent, tiling)| extent.div_ceil(tiling.tile)));
    let within = |amount: u128, limit: u64| amount <= limit.into() || limit == u64::MAX;
    assert!(within(tiles.div_ceil(spec.tiles_per_group.into()), limits.grid));
    assert!((spec.least_groups.min(limits.grid)..=limits.grid).contains(&launch.groups));
    assert!(within(volume(piece.extents.iter().copied()), limits.work));
    assert!(launch.scratch_bytes() <= limits.scratch);
}

/// The lowest byte of a window and the one past its highest.
fn true_span(window: &Window) -> [i128; 2] {
    let size = i128::from(window.dtype().size());
    let far = || window.dims().iter().map(|dim| i128::from(dim.extent - 1) * i128::from(dim.stride) * size);
    let first = i128::from(window.first());
    [
        first + far().filter(|far| *far < 0).sum::<i128>(),
        first + size + far().filter(|far| *far > 0).sum::<i128>(),
    ]
}

/// Elements of `dim` that the piece reads: those of its first and last few hundred positions.
fn reads(piece: &Piece, dim: &Dim) -> Vec<u64> {
    let along = piece.range(dim.axis);
    let positions = along.clone().take(200).chain(along.rev().take(200));
    let Some(halo) = dim.halo() else { return positions.collect() };
    let taps = halo.tap.map_or(0..1, |(axis, _)| piece.range(axis));
    let unbounded = positions.flat_map(|at| taps.clone().map(move |tap| halo.unbounded(at, tap)));
    unbounded.filter_map(|position| halo.source(position, dim.extent)).collect()
}

fn windows_fit(scenario: &Scenario, launch: &Launch) {
    for (index, (operand, window)) in scenario.problem.operands.iter().zip(&launch.windows).enumerate() {
        for (dim, held) in operand.dims.iter().zip(window.dims()) {
            assert!(
                reads(&launch.piece, dim)
                    .iter()
                    .all(|at| (held.start..held.start + held.extent).contains(at))
            );
        }
        if window.dims().iter().any(|dim| dim.extent == 0) {
            continue;
        }
        let [low, end] = true_span(window);
        assert_eq!([low, end], [window.bytes().start, window.bytes().end].map(i128::from));
        assert!(end - low <= scenario.limits.window.into());
        if window.place() == Place::Scratch {
            continue;
        }
        let (placement, dims) = (scenario.placements[index], operand.dims.iter().zip(window.dims()));
        let steps = dims.clone().map(|(dim, held)| i128::from(held.start) * i128::from(dim.stride));
        let first = (steps.sum::<i128>() + i128::from(operand.offset)) * i128::from(operand.dtype.size());
        assert_eq!((window.place(), window.first().into()), (Place::Operand(index), first));
        assert!(dims.into_iter().all(|(dim, held)| dim.stride == held.stride && !dim.is_folded()));
        let segment = |byte: i128| byte / i128::from(placement.segment_bytes);
        assert!(end <= placement.bytes.into() && segment(low) == segment(end - 1));
    }
}

fn axes(scenario: &Scenario, role: Role) -> Vec<usize> {
    (0..scenario.problem.axes.len()).filter(|&axis| scenario.problem.axes[axis].role == role).collect()
}

/// Boxes that never meet and whose volumes add up cover every point once.
fn pieces_tile_in_order(scenario: &Scenario, launches: &[Launch], complete: bool) {
    let (parallel, reduced) = (axes(scenario, Role::Parallel), axes(scenario, Role::Reduced));
    for (at, Launch { piece: later, .. }) in launches.iter().enumerate() {
        for Launch { piece: earlier, .. } in &launches[..at] {
            let meet = |&axis: &usize| {
                earlier.start[axis] < later.range(axis).end && later.start[axis] < earlier.range(axis).end
            };
            if parallel.iter().all(meet) {
                let outermost = reduced.iter().find(|&&axis| earlier.range(axis) != later.range(axis));
                let in_order = outermost.is_some_and(|&axis| earlier.range(axis).end <= later.start[axis]);
                assert!(in_order, "{earlier:?} runs before {later:?}: {scenario:?}");
            }
        }
    }
    let covered: u128 = launches.iter().map(|launch| volume(launch.piece.extents.iter().copied())).sum();
    assert!(!complete || covered == volume(scenario.problem.extents()), "{scenario:?}");
}

/// The state of an output has one address, which nothing else uses until its sum is finished.
fn carried_state_survives(scenario: &Scenario, launches: &[Launch]) {
    let parallel = axes(scenario, Role::Parallel);
    let resuming = launches.iter().enumerate().filter(|(_, launch)| launch.resumes && launch.carry.is_some());
    for (at, Launch { piece, .. }) in resuming {
        let corner: Vec<u64> = parallel.iter().map(|&axis| piece.range(axis).end - 1).collect();
        let state_of = |launch: &Launch| {
            let dims = launch.carry.as_ref()?.dims().iter().zip(&corner);
            let steps = dims.map(|(dim, at)| {
                at.checked_sub(dim.start).filter(|at| *at < dim.extent).map(|at| at * dim.stride as u64)
            });
            Some(launch.carry.as_ref()?.first() + steps.sum::<Option<u64>>()?)
        };
        let address = state_of(&launches[at]).unwrap();
        let writer = launches[..at].iter().rposition(|launch| state_of(launch).is_some()).unwrap();
        assert_eq!((state_of(&launches[writer]), launches[writer].finishes), (Some(address), false));
        for between in &launches[writer + 1..at] {
            let mut scratch =
                between.windows.iter().chain(&between.workspace).filter(|w| w.place() == Place::Scratch);
            assert!(scratch.all(|window| !window.bytes().contains(&address)), "{scenario:?}");
            assert!(!between.carry.as_ref().is_some_and(|carry| holds(carry, address)), "{scenario:?}");
        }
    }
}

/// Whether a window of bytes, whose strides fall from dim to dim, has one at `address`.
fn holds(carry: &Window, address: u64) -> bool {
    let inside = |left: u64, dim: &WindowDim| {
        (left / (dim.stride as u64) < dim.extent).then_some(left % dim.stride as u64)
    };
    address.checked_sub(carry.first()).and_then(|left| carry.dims().iter().try_fold(left, inside)).is_some()
}

#[test]
fn a_seam_between_segments_costs_a_few_launches() {
    let out = Layout::contiguous(&[1 << 20, 1000]).unwrap();
    let rows = Layout::contiguous(&[1 << 20, 1001]).unwrap().narrow(1, 0, 1000).unwrap();
    for input in [rows.slice(&[Index::step(-1)]).unwrap(), rows] {
        for_all(1, 1, |dice| {
            let mut scenario = Scenario::new(dice, 6);
            let [out, input] = [&out, &input].map(|layout| View { layout, dtype: DType::U8 });
            (scenario.problem, scenario.limits) = (map::copy(out, input), Limits::NONE);
            scenario.kernel.spec = KernelSpec::new("copy", [Tiling::tiles(1); 2]);
            let segmented = Placement { bytes: 1001 << 20, segment_bytes: 1 << 28, ..Placement::UNBOUNDED };
            scenario.placements = vec![Placement::UNBOUNDED, segmented];
            // Four runs of whole rows, and two parts of each of the three rows between them.
            assert_eq!(scenario.plan().unwrap().launches.len(), 4 + 2 * 3);
            true
        });
    }
}

#[test]
fn only_axes_that_the_workspace_grows_with_are_cut_for_it() {
    let layout = Layout::contiguous(&[16, 1000]).unwrap();
    let input = Layout::contiguous(&[16, 1001]).unwrap().narrow(1, 0, 1000).unwrap();
    for_all(1, 1, |dice| {
        let mut scenario = Scenario::new(dice, 6);
        let [out, input] = [&layout, &input].map(|layout| View { layout, dtype: DType::U8 });
        (scenario.problem, scenario.limits) =
            (map::copy(out, input), Limits { scratch: 4096, ..Limits::NONE });
        scenario.kernel =
            FakeKernel { spec: KernelSpec::new("copy", [Tiling::tiles(1); 2]), workspace: 1024 };
        scenario.placements = vec![Placement::UNBOUNDED; 2];
        let launches = scenario.plan().unwrap().launches;
        assert_eq!(
            launches.iter().map(|launch| &launch.piece.extents[..]).collect::<Vec<_>>(),
            [[4, 1000]; 4]
        );
        true
    });
}
