"""Reading delimited text into columns.

source = Source.at(path)                                  # source.py: finds the file's compression
sniffed = sniff_dialect(source, TextOptions(), Clues())   # sniff.py: finds the separator, header and width
dialect = sniffed.dialect_for(columns)                    # adds the decimal mark, which only numbers show
for block in read_blocks(source, dialect, columns): ...   # reader.py
"""
