export const DesignerPage = ({ name }: { name?: string }) => <h1>{name}</h1>;
