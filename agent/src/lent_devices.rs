//! The devices and the slots that an agent lends, which follow from its hardware and its limits.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use idlegrid_common::{HostId, Programs};
use idlegrid_limits::DeviceLabel;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::activity::{DeviceActivity, SLOTS_LABEL};
use crate::context::{AgentContext, DeviceContext};
use crate::discovery::{self, Discovery, DiscoveryOptions};
use crate::executor::task::clearance::SlotOptions;
use crate::executor::task::slots::Slots;
use crate::identity::Identity;
use crate::{Hardware, until};

/// How long until drivers that had problems are probed again. A driver may have been slow, or a GPU
/// inaccessible, only for a while.
const DRIVER_RETRY: Duration = Duration::from_secs(3600);

pub(crate) struct LentDevices {
    context: Arc<AgentContext>,
    task_folder: PathBuf,
    devices: Vec<Hardware>,
    /// The options with which `devices` were found.
    options: DiscoveryOptions,
    /// If discovery had problems, it is repeated before the first active period after this time.
    retry_drivers_at: Option<Instant>,
    /// The slots that run owners' programs.
    slots: Option<Arc<Slots>>,
    /// Why it runs no native programs, although its limits allow them.
    program_problem: Option<String>,
}

impl LentDevices {
    /// Lends the devices that were discovered with these options.
    pub async fn new(
        context: Arc<AgentContext>,
        options: DiscoveryOptions,
        task_folder: PathBuf,
        identity: &Identity,
        discovered: Discovery,
    ) -> Self {
        let mut lent = Self {
            context,
            task_folder,
            devices: Vec::new(),
            options,
            retry_drivers_at: None,
            slots: None,
            program_problem: None,
        };
        lent.lend(identity, discovered).await;
        lent
    }

    pub fn devices(&self) -> &[Hardware] {
        &self.devices
    }

    pub fn slots(&self) -> Option<&Arc<Slots>> {
        self.slots.as_ref()
    }

    pub fn program_problem(&self) -> Option<&str> {
        self.program_problem.as_deref()
    }

    pub fn is_driver_retry_due(&self) -> bool {
        self.retry_drivers_at.is_some_and(|then| then <= Instant::now())
    }

    /// What the loop of each device and slot needs for a new active period.
    pub fn for_active_period(&self, drain: &CancellationToken) -> Vec<DeviceContext> {
        let mut contexts = Vec::new();
        for (index, hardware) in self.devices.iter().cloned().enumerate() {
            let shared_with = self.slots.clone().filter(|slots| slots.cpu_index == index);
            let program_problem =
                self.program_problem.clone().filter(|_| hardware.label == DeviceLabel::Cpu);
            let device = DeviceContext::new(Arc::clone(&self.context), index, hardware);
            contexts.push(DeviceContext {
                shared_with,
                program_problem,
                drain: drain.clone(),
                ..device
            });
        }
        if let Some(slots) = &self.slots {
            slots.prepare_active_period();
            for number in 0..slots.count {
                let slot = DeviceContext::of_slot(Arc::clone(&self.context), slots, number);
                contexts.push(DeviceContext { drain: drain.clone(), ..slot });
            }
        }
        contexts
    }

    /// Waits until the limits change in a way that needs the devices to be found again.
    pub async fn until_outdated(&self) {
        until(&self.context.limits, |limits| !limits.lends_same_devices(&self.options.limits))
            .await;
    }

    /// Finds the devices again, under the present limits.
    pub async fn rediscover(&mut self, identity: &Identity) {
        self.options.limits = self.context.limits.borrow().clone();
        self.context.cache.set_limit(self.options.limits.disk.0);
        self.context.activity.send_modify(|activity| activity.is_discovering = true);
        self.lend(identity, discovery::find(&self.options).await.unwrap_or_else(Discovery::failed))
            .await;
        self.context.activity.send_modify(|activity| activity.is_discovering = false);
    }

    /// Makes the discovered devices whose share is above 0 the ones that are lent.
    async fn lend(
        &mut self,
        identity: &Identity,
        Discovery { mut devices, mut notes, .. }: Discovery,
    ) {
        self.retry_drivers_at = (!notes.is_empty()).then(|| Instant::now() + DRIVER_RETRY);
        let share = |device: &Hardware| self.options.limits.shares.of(device.label).0;
        // A task cannot be kept to one GPU, or to a share of its time.
        let lends_gpus = devices.iter().any(|device| device.label != DeviceLabel::Cpu)
            && self.options.limits.shares.has_all_gpus_in_full();
        devices.retain(|device| share(device) > 0);
        let programs = self.find_slots(identity, &devices, lends_gpus).await;
        if let Some(why) = &self.program_problem {
            notes.push(format!("owners' programs are refused: {why}"));
        }
        for device in &mut devices {
            device.abilities.programs = programs;
        }
        if devices.is_empty() {
            tracing::warn!("no device is lent; see `devices`");
        }
        for note in &notes {
            tracing::warn!("{note}");
        }
        for Hardware { description: device, .. } in &devices {
            tracing::info!(
                "working as host {} with {} ({})",
                identity.host,
                device.name,
                device.driver
            );
        }
        self.context.meter.lend(&devices);
        self.devices = devices;
        self.context.activity.send_modify(|activity| activity.driver_notes = notes);
        self.show(identity.host);
    }

    /// Gives the CPU among these devices slots, if the limits allow owners' kernels, or allow programs and the sandbox
    /// holds. Slots that would be the same are kept, with their suspended tasks.
    async fn find_slots(
        &mut self,
        identity: &Identity,
        devices: &[Hardware],
        lends_gpus: bool,
    ) -> Programs {
        let limits = &self.options.limits;
        let cpu = devices.iter().enumerate().find(|(_, device)| device.label == DeviceLabel::Cpu);
        if let (Some(slots), Some((index, cpu))) = (&self.slots, cpu)
            && slots.fit(limits, index, cpu, lends_gpus)
        {
            return slots.programs;
        }
        if let Some(slots) = self.slots.take() {
            slots.kill_suspended();
        }
        self.program_problem = None;
        let Some((index, cpu)) = cpu.filter(|_| limits.allow_programs || limits.allow_custom)
        else {
            return Programs::NoConsent;
        };
        let options = SlotOptions {
            limits,
            priority: self.options.priority,
            is_trusted: identity.volunteer.is_none(),
            lends_gpus,
            folder: self.task_folder.clone(),
            secret: self.options.secret.clone(),
        };
        let clearance = match options.clearance().await {
            Ok(clearance) => clearance,
            Err(error) => {
                self.program_problem = Some(format!("{error:#}"));
                return Programs::NoSandbox;
            }
        };
        if clearance.programs == Programs::Runs || limits.allow_custom {
            self.slots = Some(Slots::new(options, &clearance, index, cpu));
        }
        self.program_problem = clearance.problem.filter(|_| limits.allow_programs);
        clearance.programs
    }

    /// Publishes the lent devices, as idle.
    pub fn show(&self, host: HostId) {
        let limits = self.context.limits.borrow().clone();
        let idle = |(index, hardware): (usize, &Hardware)| DeviceActivity {
            label: hardware.label.to_string(),
            name: hardware.description.name.clone(),
            is_gpu: hardware.label != DeviceLabel::Cpu,
            job: None,
            is_delivering: false,
            draw: Some(self.context.meter.draw(index, hardware, &limits)),
            stands_by: false,
        };
        let slots = self.slots.as_ref().map(|slots| DeviceActivity {
            label: SLOTS_LABEL.into(),
            name: slots.info(0).name,
            draw: None,
            ..idle((slots.cpu_index, &slots.hardware(0)))
        });
        self.context.activity.send_modify(|activity| {
            activity.joined = Some((host, Arc::clone(&self.context.connection)));
            activity.devices = self.devices.iter().enumerate().map(idle).chain(slots).collect();
        });
    }
}
