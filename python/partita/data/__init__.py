"""From text, records and images to the files that an executable trains on: `preparing.prepare`."""
