//! An icon in Windows's notification area, or in the menu bar of macOS.

use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::time::Duration;

use anyhow::Result;
use tray_icon::menu::{Menu, MenuEvent, MenuItem, PredefinedMenuItem};
use tray_icon::{Icon, TrayIcon, TrayIconBuilder};

use crate::{Action, ICON_SIZE, View};

/// The longest that a new view waits to be shown.
const TICK: Duration = Duration::from_secs(1);

/// Both systems need this to be called on the main thread.
pub fn show(views: impl Iterator<Item = View> + Send + 'static) -> Result<()> {
    let (sender, received) = mpsc::channel();
    std::thread::Builder::new()
        .spawn(move || views.map(|view| sender.send(view)).all(|sent| sent.is_ok()))?;
    MenuEvent::set_event_handler(Some(Arc::new(|event: MenuEvent| {
        if let Ok(action) = serde_json::from_str::<Action>(&event.id.0) {
            action.send();
        }
    })));
    let events = Events::start()?;
    let mut icon: Option<TrayIcon> = None;
    loop {
        match received.try_recv() {
            Ok(view) => {
                let shown = icon.take().map_or_else(|| TrayIconBuilder::new().build(), Ok)?;
                update(icon.insert(shown), &view)?;
            }
            Err(TryRecvError::Empty) => events.handle_for(TICK),
            Err(TryRecvError::Disconnected) => return Ok(()),
        }
    }
}

fn update(icon: &TrayIcon, view: &View) -> Result<()> {
    // A single ampersand would mark an access key.
    let state = MenuItem::new(view.state.replace('&', "&&"), false, None);
    let menu = Menu::with_items(&[&state, &PredefinedMenuItem::separator()])?;
    for (label, action) in &view.menu {
        menu.append(&MenuItem::with_id(serde_json::json!(action), label, true, None))?;
    }
    icon.set_menu(Some(Box::new(menu)));
    // These fail while the taskbar is not there yet. The next view tries again.
    icon.set_icon(Some(Icon::from_rgba(view.pixels().flatten().collect(), ICON_SIZE, ICON_SIZE)?))
        .ok();
    icon.set_tooltip(Some(view.tooltip())).ok();
    Ok(())
}

/// The system's queue of events for this thread.
#[cfg(windows)]
struct Events;

#[cfg(windows)]
impl Events {
    fn start() -> Result<Self> {
        Ok(Self)
    }

    /// Waits up to `time` for events, and handles them.
    #[allow(unsafe_code, reason = "calls the operating system")]
    fn handle_for(&self, time: Duration) {
        use windows_sys::Win32::UI::WindowsAndMessaging::*;
        let mut message = MSG::default();
        // SAFETY: there are no handles to wait for, and only the message is written.
        unsafe {
            MsgWaitForMultipleObjects(0, std::ptr::null(), 0, time.as_millis() as u32, QS_ALLINPUT);
            while PeekMessageW(&mut message, std::ptr::null_mut(), 0, 0, PM_REMOVE) != 0 {
                TranslateMessage(&message);
                DispatchMessageW(&message);
            }
        }
    }
}

/// The system's queue of events for this thread.
#[cfg(target_os = "macos")]
struct Events(objc2::rc::Retained<objc2_app_kit::NSApplication>);

#[cfg(target_os = "macos")]
impl Events {
    fn start() -> Result<Self> {
        use objc2_app_kit::{NSApplication, NSApplicationActivationPolicy};
        let thread =
            objc2::MainThreadMarker::new().ok_or(anyhow::anyhow!("this is not the main thread"))?;
        let application = NSApplication::sharedApplication(thread);
        // It has no icon in the Dock.
        application.setActivationPolicy(NSApplicationActivationPolicy::Accessory);
        application.finishLaunching();
        Ok(Self(application))
    }

    /// Waits up to `time` for an event, and handles it.
    #[allow(unsafe_code, reason = "calls the operating system")]
    fn handle_for(&self, time: Duration) {
        use objc2_foundation::{NSDate, NSDefaultRunLoopMode};
        objc2::rc::autoreleasepool(|_| {
            let until = NSDate::dateWithTimeIntervalSinceNow(time.as_secs_f64());
            // SAFETY: Foundation defines the constant.
            let mode = unsafe { NSDefaultRunLoopMode };
            let any = objc2_app_kit::NSEventMask::Any;
            if let Some(event) =
                self.0.nextEventMatchingMask_untilDate_inMode_dequeue(any, Some(&until), mode, true)
            {
                self.0.sendEvent(&event);
            }
        });
    }
}
