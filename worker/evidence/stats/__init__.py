"""Pure, seeded statistics. Import only the module you need: some load numpy."""
