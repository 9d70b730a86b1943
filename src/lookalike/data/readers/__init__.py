"""One reader for each layout. `recognise` picks the reader; `assemble` checks what it found."""
