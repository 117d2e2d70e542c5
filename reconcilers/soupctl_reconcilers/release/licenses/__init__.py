"""What the licences of a lineage permit. None of this is legal advice."""
