"""What a folder of pictures means: each one's label, split and group.

Folders, file names and tables are evidence. `evidence` weighs them, accounts for every file, and
stops where they point two ways.

pictures, masks                       which files are pictures, and which only accompany one
folders, file_names                   labels and splits from paths
table, tables, json_tables, parquet   a file's cells
columns, locate, manifest             their roles, the files that they name, and what the table says
discovery, claims                     which files are such tables, and what they say together
"""
