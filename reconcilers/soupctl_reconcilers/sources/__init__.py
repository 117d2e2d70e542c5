"""What a build rests on and soupctl does not make: data files, code and packages."""
