"""Pure, seeded statistics, one topic a module. Import the module you need: some load numpy."""
