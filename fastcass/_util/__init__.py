"""Small helpers, which import nothing from fastcass but each other and `errors`."""
