# The manual as a site. scripts/docs builds it.
site_name: idlegrid
site_description: Turns idle desktop PCs into one fast computer for programs, renders and loops
site_dir: target/manual

theme:
  name: material
  font: false # the site loads nothing from other hosts
  features: [navigation.sections, content.code.copy, search.highlight]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - Your first grid: first-grid.md
  - Guides:
      - guides/run-a-program.md
      - guides/webassembly.md
      - guides/python.md
      - guides/blender.md
      - guides/render-a-scene.md
      - guides/run-your-loop.md
      - guides/run-a-lab.md
      - guides/volunteers.md
      - guides/lend-your-pc.md
  - Troubleshooting: troubleshooting.md
  - Administration:
      - admin/install.md
      - admin/unattended.md
      - admin/fleet.md
      - admin/updates.md
      - admin/accounts.md
      - admin/tls.md
      - admin/operations.md
      - admin/backup.md
      - admin/deploying.md
      - admin/servers.md
      - admin/security.md
  - Reference:
      - reference/glossary.md
      - reference/jobs.md
      - reference/pipelines.md
      - Rendering:
          - reference/blender.md
          - reference/rendering.md
          - reference/animation.md
          - reference/scenes.md
          - reference/materials.md
      - Computing:
          - reference/commands.md
          - reference/webassembly.md
          - reference/python.md
          - reference/kernels.md
          - reference/data.md
          - reference/stepped.md
          - reference/spawning.md
          - reference/builtin.md
      - The grid:
          - reference/server.md
          - reference/pages.md
          - reference/checking.md
          - reference/sharing.md
          - reference/power.md
          - reference/energy.md
      - The agent:
          - reference/agent.md
          - reference/idleness.md
          - reference/devices.md
          - reference/sandbox.md
      - api.md
  - Internals and figures:
      - internals/architecture.md
      - internals/scheduling.md
      - internals/placement.md
      - internals/power-planning.md
      - internals/verification.md
      - internals/job-kinds.md
      - internals/tasks.md
      - internals/path-tracer.md
      - internals/agent-internals.md
      - internals/protocol.md
      - internals/simulator.md
      - internals/development.md
      - performance.md
