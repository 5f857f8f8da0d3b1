//! A StatusNotifierItem on the session's D-Bus.

use anyhow::Result;
use ksni::menu::StandardItem;
use ksni::{Icon, MenuItem, ToolTip, TrayMethods};

use crate::{Action, ICON_SIZE, View};

struct Item(View);

impl ksni::Tray for Item {
    fn id(&self) -> String {
        "idlegrid-agent".into()
    }

    fn title(&self) -> String {
        self.0.tooltip()
    }

    fn tool_tip(&self) -> ToolTip {
        ToolTip { title: self.0.tooltip(), ..ToolTip::default() }
    }

    fn icon_pixmap(&self) -> Vec<Icon> {
        let data = self
            .0
            .pixels()
            .flat_map(|[red, green, blue, alpha]| [alpha, red, green, blue])
            .collect();
        vec![Icon { width: ICON_SIZE.cast_signed(), height: ICON_SIZE.cast_signed(), data }]
    }

    fn activate(&mut self, _: i32, _: i32) {
        Action::OpenPage.send();
    }

    fn menu(&self) -> Vec<MenuItem<Self>> {
        // A single underscore would mark an access key.
        let entry = |label: &str| StandardItem {
            label: label.replace('_', "__"),
            ..StandardItem::default()
        };
        let state = StandardItem { enabled: false, ..entry(&self.0.state) };
        let actions = self.0.menu.iter().map(|&(ref label, action)| {
            StandardItem { activate: Box::new(move |_| action.send()), ..entry(label) }.into()
        });
        [state.into(), MenuItem::Separator].into_iter().chain(actions).collect()
    }
}

pub fn show(mut views: impl Iterator<Item = View>) -> Result<()> {
    let Some(first) = views.next() else { return Ok(()) };
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    // At login, the panel may start after the agent.
    let item = runtime.block_on(Item(first).assume_sni_available(true).spawn())?;
    for view in views {
        runtime.block_on(item.update(|item| item.0 = view));
    }
    Ok(())
}
