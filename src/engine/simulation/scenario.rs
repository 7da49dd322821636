//! What one seed stands for: a workload, a change to it, and what goes wrong.

use fastrand::Rng;

use super::api::Defect;
use crate::kinds::Kind;
use crate::model::{Field, Quantity, Resources};
use crate::settings::Mode;

pub const SOAK_SECONDS: i64 = 6;
/// The CPU request times the HPA's target, which every retarget keeps.
pub const TRIGGER: i128 = 4000;

/// A CPU request in millicores, and a memory limit in Mi.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub i128, pub i128);

impl Size {
    /// The new size is a cut in CPU from the first, growth from the second, and a cut in both from the third.
    const OLD: [Self; 3] = [Self(100, 128), Self(25, 128), Self(100, 256)];
    pub const NEW: Self = Self(50, 200);
    pub const THEIRS: Self = Self(170, 300);
    /// What a mutating policy stores in place of the new CPU request.
    pub const CPU_FLOOR: i128 = 80;

    pub fn of(resources: &Resources) -> Self {
        Self(resources.milli(Field::CpuRequest), (resources.milli(Field::MemoryLimit) / 1000) >> 20)
    }

    pub fn hpa_target(self) -> u32 {
        (TRIGGER / self.0) as u32
    }

    pub fn resources(self) -> Resources {
        let mut resources = Resources::default();
        resources[Field::CpuRequest] = Some(Quantity::millicores(self.0));
        resources[Field::MemoryRequest] = Some(Quantity::bytes(64 << 20));
        resources[Field::MemoryLimit] = Some(Quantity::bytes(self.1 << 20));
        resources
    }
}

/// What a container does at the new memory limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum App {
    Works,
    CrashesAfter(i64),
    IsNeverReady,
    /// It passes the soak, and is OOM-killed once when the peak comes.
    IsKilledAtPeak,
    /// It works, but only in a new pod.
    CannotBeResized,
}

impl App {
    pub fn fails(self) -> bool {
        matches!(self, Self::CrashesAfter(_) | Self::IsNeverReady)
    }
}

/// Each is about the new CPU request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    RefusesTemplates,
    RewritesTemplates,
    RefusesPods,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disturbance {
    /// The process ends, and the same command is run again.
    Kill,
    /// SIGTERM.
    Stop,
    /// No answer comes until the request is given up.
    Outage,
    SetCpu,
    SetBoth,
    ShipImage,
    ScaleUp,
    Evict,
    /// Of an Argo Rollout's update.
    Abort,
    AddPolicy(Policy),
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub kind: Kind,
    pub mode: Mode,
    pub replicas: u32,
    pub old_size: Size,
    pub app: App,
    pub has_hpa: bool,
    /// A StatefulSet's may be left out.
    pub has_rolling_update: bool,
    /// Each with the number of the action before which it comes.
    pub during_apply: Vec<(u32, Disturbance)>,
    /// Each of these is `None` when that command is not run.
    pub during_guard: Option<Vec<(u32, Disturbance)>>,
    pub during_undo: Option<Vec<(u32, Disturbance)>>,
    pub defect: Option<Defect>,
    pub is_traced: bool,
}

impl Scenario {
    pub fn draw(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        // Those that have two methods get twice the share.
        let kinds = Kind::ALL
            .into_iter()
            .flat_map(|kind| std::iter::repeat_n(kind, 1 + 2 * usize::from(kind.in_place.is_some())));
        let kind = random.choice(Vec::from_iter(kinds)).unwrap();
        let crashes = App::CrashesAfter(random.i64(0..SOAK_SECONDS - 2));
        let apps = [
            App::Works,
            App::Works,
            App::Works,
            App::IsKilledAtPeak,
            App::IsKilledAtPeak,
            crashes,
            crashes,
            App::IsNeverReady,
            App::CannotBeResized,
        ];
        let most_actions = if kind.rollout.is_some() { random.choice([8, 25, 50]).unwrap() } else { 5 };
        Self {
            seed,
            kind,
            mode: random.choice([Mode::Rollout, Mode::Auto, Mode::Auto]).unwrap(),
            replicas: random.u32(1..=3),
            app: random.choice(apps).unwrap(),
            has_hpa: kind.rollout.is_some() && !kind.runs_on_every_node && random.u8(..3) == 0,
            has_rolling_update: random.u8(..4) > 0,
            during_apply: disturbances(&mut random, kind, most_actions),
            during_guard: random.bool().then(|| disturbances(&mut random, kind, most_actions)),
            during_undo: (random.u8(..4) == 0).then(|| disturbances(&mut random, kind, most_actions)),
            old_size: random.choice(Size::OLD).unwrap(),
            defect: None,
            is_traced: false,
        }
    }
}

fn disturbances(random: &mut Rng, kind: Kind, most_actions: u32) -> Vec<(u32, Disturbance)> {
    use Disturbance::*;
    let policy = random.choice([Policy::RefusesTemplates, Policy::RewritesTemplates, Policy::RefusesPods]).unwrap();
    let all = [
        Kill,
        Kill,
        Kill,
        Kill,
        Stop,
        Outage,
        SetCpu,
        SetBoth,
        ShipImage,
        ScaleUp,
        Evict,
        Evict,
        AddPolicy(policy),
        AddPolicy(policy),
    ];
    let all = [&all[..], if kind == Kind::ROLLOUT { &[Abort; 3] } else { &[] }].concat();
    (0..random.u8(..4)).map(|_| (random.u32(..most_actions), *random.choice(&all).unwrap())).collect()
}
