"""What every part needs: checks of arguments and arrays, tables, and the terminal."""
