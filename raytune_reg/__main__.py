from raytune_reg.cli import app

app(prog_name="raytune-reg")
